"""One task, played by the baseline and with the outcome head, side by side."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from world4scorer.cube.protocol import Played
from world4scorer.cube.simulator import Simulator
from world4scorer.jobs.files import atomic

SIDE, FRAME_MS, HELD_FRAMES = 256, 100, 10  # Half speed, and a second on the last picture.


def write_clip(path: Path, arms: Mapping[str, Played], target_m: np.ndarray) -> None:
    world, panes = Simulator(), []
    for name, played in arms.items():
        pictures = []
        for step, qpos in enumerate(played.qpos):
            world.place(qpos)
            world.mark_target(target_m)
            picture = Image.fromarray(world.picture(SIDE, plain=True))
            verdict = (": solved" if played.success else ": failed") * (step == len(played.qpos) - 1)
            ImageDraw.Draw(picture).text((6, SIDE - 16), f"{name}, step {step}{verdict}")
            pictures.append(np.asarray(picture))
        panes.append(pictures)
    count = max(map(len, panes)) + HELD_FRAMES
    first, *rest = (Image.fromarray(np.hstack([pane[min(k, len(pane) - 1)] for pane in panes])) for k in range(count))
    with atomic(path) as temporary:
        first.save(temporary, save_all=True, append_images=rest, duration=FRAME_MS, loop=0)
