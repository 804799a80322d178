"""How much does the future target differ from the present, and from another scene's future?"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from world4scorer.analysis.finding import BLUE, GREY, Claim, Estimator, Finding, Lacking
from world4scorer.analysis.pool import Pool
from world4scorer.analysis.probe import chunks, spread
from world4scorer.cameras.audit import has_view
from world4scorer.model.precision import best_device
from world4scorer.scene.scene import Scene
from world4scorer.scene.store import SceneStore
from world4scorer.training.teacher import Teacher

AHEAD = 4  # The future target lies this many frames, or 2 s, ahead.
SCENES = 2000


def with_future(store: SceneStore, tokens: Sequence[str], most: int) -> list[Scene]:
    """Up to `most` scenes, evenly spread, whose front view can be had now and 2 s later."""
    usable = [token for token in tokens if has_view(store[token], 0) and has_view(store[token], AHEAD)]
    if store.source["cameras"] == "none" or not usable:
        raise Lacking(
            f"{store.path} has no scene with the front image 2 s after it. Download the full camera logs "
            "(navtrain's own archive lacks those frames), or prepare from logs with --draw-cameras."
        )
    if len({store.entry(token).name for token in usable}) < 2:
        raise Lacking(f"only one log of {store.path} has future images, and it compares logs. Prepare more of them.")
    return [store[token] for token in spread(usable, most)]


def unit_targets(teacher: Teacher, scenes: Sequence[Scene], ahead: int) -> np.ndarray:
    targets = np.concatenate([teacher.of(part, ahead) for part in chunks(scenes, "Targets")])
    return targets / np.linalg.norm(targets, axis=1, keepdims=True).clip(1e-9)


def separation(now: np.ndarray, later: np.ndarray, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per scene: the cosine to its own future, the mean to those of other logs, and the share of all such it beats."""
    cosines = now @ later.T
    foreign = logs[:, None] != logs
    matched = np.diagonal(cosines)
    others = np.sort(cosines[foreign])
    # The mean of the two ranks counts a tie as half.
    beaten = (np.searchsorted(others, matched) + np.searchsorted(others, matched, "right")) / 2 / len(others)
    return matched, (cosines * foreign).sum(axis=1) / foreign.sum(axis=1), beaten


def geometry(pool: Pool) -> Finding:
    _, settings = pool.model()
    preset = settings.preset
    scenes = with_future(pool.store, pool.tokens, SCENES)
    teacher = Teacher(preset, best_device())
    mean = Estimator.of(scenes)
    now, later = (unit_targets(teacher, scenes, ahead) for ahead in (0, AHEAD))
    matched, other, beaten = separation(now, later, mean.logs)
    rows = [
        mean("Cosine, now against 2 s later", matched, "0.94"),
        mean("Cosine, against other logs' futures", other, "0.649"),
        mean("The difference", matched - other, "0.29", Claim("The target is specific to its scene", 0)),
        mean("AUC", beaten, "0.981", Claim("It tells true pairs from shuffled ones almost always", 0.9)),
    ]

    def draw(figure: Any) -> None:
        axes = figure.subplots()
        order = np.random.default_rng(0).permutation(len(scenes))
        shuffled = (now * later[order]).sum(axis=1)[mean.logs != mean.logs[order]]
        axes.hist([matched, shuffled], 40, color=[BLUE, GREY], label=["its own future", "another log's"])
        axes.set(xlabel="cosine to the present's target", ylabel="scenes")
        axes.legend()

    method = f"The run's teacher ({preset.teacher}) on the front view now and 2 s later, in {len(scenes):,} scenes."
    return Finding(method, rows, draw)
