"""One task, played by the baseline and with the outcome head, side by side."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from world4scorer.cube.protocol import Played
from world4scorer.cube.simulator import Simulator
from world4scorer.jobs.files import atomic

SIDE = 256
FRAME_MS = 100  # The clip plays at half speed.
HELD_FRAMES = 10  # The last picture stays for a second.


def write_clip(path: Path, arms: Mapping[str, Played], target_m: np.ndarray) -> None:
    world = Simulator()
    panes = [_pictures(world, name, played, target_m) for name, played in arms.items()]
    count = max(map(len, panes)) + HELD_FRAMES
    first, *rest = (Image.fromarray(np.hstack([pane[min(k, len(pane) - 1)] for pane in panes])) for k in range(count))
    with atomic(path) as temporary:
        first.save(temporary, save_all=True, append_images=rest, duration=FRAME_MS, loop=0)


def _pictures(world: Simulator, name: str, played: Played, target_m: np.ndarray) -> list[np.ndarray]:
    pictures = []
    for step, qpos in enumerate(played.qpos):
        world.place(qpos)
        world.mark_target(target_m)
        picture = Image.fromarray(world.picture(SIDE, plain=True))
        caption = f"{name}, step {step}"
        if step == len(played.qpos) - 1:
            caption += ": solved" if played.success else ": failed"
        ImageDraw.Draw(picture).text((6, SIDE - 16), caption)
        pictures.append(np.asarray(picture))
    return pictures
