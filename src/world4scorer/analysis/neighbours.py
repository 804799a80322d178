"""Do candidates with the same outcome lie together in the space of states, more than their trajectories do?"""

from __future__ import annotations

from typing import Any

import numpy as np

from world4scorer.analysis.finding import BLUE, GREY, Claim, Finding, Lacking, plot_rows
from world4scorer.analysis.pool import Pool

NEIGHBOURS = 5
_CHUNK = 256


def nearest(points: np.ndarray) -> np.ndarray:
    """For points (scenes, n, ...), each one's nearest others (scenes, n, k) in its scene, by Euclidean distance."""
    chunks = []
    for first in range(0, len(points), _CHUNK):
        part = points[first : first + _CHUNK].astype(np.float32)
        part = (part - part.mean(axis=1, keepdims=True)).reshape(*part.shape[:2], -1)
        # These are squared distances less a constant for each row, which leaves their order as it is.
        distances = (part * part).sum(axis=-1)[:, None] - 2 * part @ part.swapaxes(1, 2)
        distances[:, np.eye(points.shape[1], dtype=bool)] = np.inf
        chunks.append(distances.argpartition(NEIGHBOURS - 1, axis=-1)[..., :NEIGHBOURS].copy())
    return np.concatenate(chunks)


def agreement(others: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each scene, the percentage of neighbours that are in their candidate's group."""
    neighbours_groups = groups[np.arange(len(groups))[:, None, None], others]
    return 100 * (neighbours_groups == groups[..., None]).mean(axis=(1, 2))


def neighbours(pool: Pool) -> Finding:
    if pool.states is None:
        raise Lacking("no states are saved. `w4s evaluate` saves them; in an .npz, add `states` (scenes, n, width).")
    pool.at_least(NEIGHBOURS + 2)
    rules = ("nc", "dac", "ttc", "comfort")
    groups = np.sum([(pool.true("v1", rule) == 1) << bit for bit, rule in enumerate(rules)], axis=0)
    mixed = np.ptp(groups, axis=1) > 0
    if not mixed.any():
        raise Lacking("in no scene do the candidates' outcomes differ. Evaluate on harder scenes.")
    by_state = nearest(pool.states)
    state = agreement(by_state, groups)
    path = agreement(nearest(pool.candidates[..., :2]), groups)
    chance = agreement(by_state, np.random.default_rng(0).permuted(groups, axis=1))
    mean = pool.mean
    rows = [
        mean("By state, %", state, "80.2", where=mixed),
        mean("By trajectory, %", path, "76.8", where=mixed),
        mean("Shuffled labels, %", chance, "52.0", where=mixed),
        mean("State less shuffled", state - chance, "28.2", Claim("States are grouped by outcome", 0), mixed),
        mean("State less trajectory", state - path, "3.4", Claim("More so than the trajectories are", 0), mixed),
        mean("Scenes where states beat the shuffle, %", 100 * (state > chance), "100", where=mixed),
        mean("Scenes where states beat trajectories, %", 100 * (state > path), "76.6", where=mixed),
    ]

    def draw(figure: Any) -> None:
        left, right = figure.subplots(1, 2)
        plot_rows(left, rows[:3], "Neighbours with the same outcome")
        right.plot((20, 100), (20, 100), "--", color=GREY)
        right.scatter(path[mixed][:2000], state[mixed][:2000], 5, BLUE, alpha=0.3, linewidths=0)
        right.set(xlabel="by trajectory, %", ylabel="by state, %", title="Scene by scene")

    method = (
        "Candidates are grouped by which of NC, DAC, TTC and comfort they pass. In each of the "
        f"{mixed.sum():,} scenes with two or more groups: the share of a candidate's {NEIGHBOURS} nearest in its group."
    )
    return Finding(method, rows, draw)
