"""Whether an imported metric cache's reference plans can be believed.

Some NumPy builds invert the devkit's tracker matrix wrongly. PDM-Closed then finds that its proposals fail and falls
back on a slow one, which inflates every planner's progress.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from world4scorer.errors import InputError
from world4scorer.pdm.closed import project_points
from world4scorer.pdm.rollout import DT_S
from world4scorer.scene.frames import world_from_ego
from world4scorer.scene.log import METRICS
from world4scorer.scene.map import point_at
from world4scorer.scene.scene import Scene

MAX_OFFSET_M = 1.5  # Proposals run at most 1 m beside the centre line.
MAX_SPEED_GAIN_MPS = 8.0  # They speed up by at most 1.5 m/s² for 4 s.
MOVING_MPS = 4.0
MAX_CRAWLING_SHARE, FEWEST_JUDGED = 1 / 3, 10  # Sound references crawl in under a tenth of moving scenes.
_ADVICE = "Prepare the scenes from the logs instead, or rebuild the cache with another NumPy."


def check_reference(scene: Scene, path: Path) -> bool | None:
    """Refuse a reference that PDM-Closed cannot have made. If the ego is moving, say whether it slows to a crawl."""
    poses = scene.record["reference"][METRICS.index(scene.metrics[0])]
    if not np.isfinite(poses).all():
        raise InputError(f"The reference plan in {path} is implausible: it is not finite. {_ADVICE}")
    line = scene.centerline()
    points = world_from_ego(poses[:, :2], scene.pose)
    nearest = point_at(line, project_points(line, points))
    offset_m = np.hypot(*(points - nearest).T).max()
    speeds_mps = np.hypot(*np.diff(points, axis=0).T) / DT_S
    start_mps = abs(scene.ego.vx_mps)
    if offset_m > MAX_OFFSET_M or speeds_mps.max() > start_mps + MAX_SPEED_GAIN_MPS:
        raise InputError(
            f"The reference plan in {path} is implausible: it strays {offset_m:.1f} m from the centre line and reaches "
            f"{speeds_mps.max():.1f} m/s from {start_mps:.1f} m/s. {_ADVICE}"
        )
    if start_mps < MOVING_MPS:
        return None
    # Braking for something ends in a stop or keeps changing; settling at a low speed is a slow proposal.
    return bool(0.5 < speeds_mps[-1] < 0.7 * start_mps and abs(speeds_mps[-1] - speeds_mps[-4]) < 0.03)


def check_crawling(crawls: Sequence[bool | None], source: Path) -> None:
    moving = [crawl for crawl in crawls if crawl is not None]
    if len(moving) >= FEWEST_JUDGED and sum(moving) > MAX_CRAWLING_SHARE * len(moving):
        raise InputError(
            f"The reference plans in {source} are implausible: in {sum(moving)} of the {len(moving)} scenes where the "
            f"ego is moving, PDM-Closed settles at a crawl, as it does on a faulty numeric stack. {_ADVICE}"
        )
