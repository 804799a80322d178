"""Train a run's settings again with one thing changed, for several seeds, and judge each on the same scenes."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from world4scorer.analysis.finding import Lacking
from world4scorer.analysis.geometry import with_future
from world4scorer.analysis.ordering import ordered_pairs
from world4scorer.analysis.pool import Pool, pick
from world4scorer.analysis.probe import CHUNK, Probe
from world4scorer.cameras.audit import pictures_digest
from world4scorer.evaluation.pools import pools_key, true_outcomes
from world4scorer.jobs.arrays import fill_arrays
from world4scorer.jobs.progress import note
from world4scorer.jobs.workers import map_in_processes
from world4scorer.model.precision import best_device, torch_threads
from world4scorer.planner.run_files import weights_digest
from world4scorer.scene.store import SceneStore
from world4scorer.settings import Settings
from world4scorer.training.bank import make_bank
from world4scorer.training.run import train

VARIANTS: dict[str, dict[str, Any]] = {
    "full": {},
    "no_anchor": {"future_weight": 0.0},
    "present_anchor": {"future_frames": 0},
    "no_bank": {"bank_weight": 0.0},
    "shuffled_bank": {"shuffle": "bank"},
    "shuffled_all": {"shuffle": "all"},
}
POOLS = ("generated", "hard")
_HARD_SEED = 2**31  # No run's bank is drawn with it.


@dataclass(frozen=True)
class Retraining:
    """Runs go under `folder`, apart for each choice of settings and scenes, and are found there again."""

    training: SceneStore | None
    folder: Path
    seeds: int = 3
    steps: int | None = None

    def judge(self, pool: Pool, names: Sequence[str]) -> dict[str, dict[str, np.ndarray]]:
        """For each variant and each of POOLS, (seeds, scenes) of `*_pdms`, `*_right` and `*_pairs`."""
        base = pool.settings
        if not base:
            raise Lacking("a pool file has no settings to train with. Analyze a folder from `w4s evaluate`.")
        if not self.training:
            raise Lacking("it trains new runs. Pass --retrain, and the scenes to train on with --training.")
        pool.true("v1")  # It raises if the scenes cannot be scored in v1.
        recipe = base.recipe
        if not (recipe.future_weight and recipe.future_frames and recipe.bank_weight) or recipe.shuffle != "none":
            raise Lacking(
                "it needs a run with the paper's anchor, its bank and true labels. Train with --recipe paper."
            )
        if "no_anchor" in names:
            with_future(self.training, list(self.training), 1)
        base = replace(base, preset=replace(base.preset, seed=0, steps=self.steps or base.preset.steps))
        folder = self.folder / f"{zlib.crc32(repr((base.changes(), self.training.digest)).encode()):08x}"
        runs = {
            folder / f"{name}-{seed}": Settings(replace(base.preset, seed=seed), replace(recipe, **VARIANTS[name]))
            for seed in range(self.seeds)
            for name in names
        }
        note(f"{len(runs)} runs in {folder}. The same command resumes them.")
        # Small networks gain little from threads, so on a CPU each core trains its own.
        shared = best_device() == "cpu" and not base.preset.encoder_kind.is_large
        job = partial(_train_and_judge, self.training, pool.store, pool.tokens, 1 if shared else None)
        judged = list(map_in_processes(job, list(runs.items()), None if shared else 1))
        by_variant = {}
        for place, name in enumerate(names):
            seeds = judged[place :: len(names)]
            by_variant[name] = {measure: np.array([seed[measure] for seed in seeds]) for measure in seeds[0]}
        return by_variant


def _train_and_judge(
    training: SceneStore, store: SceneStore, tokens: list[str], threads: int | None, run: tuple[Path, Settings]
) -> dict[str, np.ndarray]:
    folder, settings = run
    with torch_threads(threads):
        train(training, folder, settings, threads=threads, teacher_cache=folder.parent / "teacher")
        key = pools_key(weights_digest(folder), settings, store, tokens, pictures_digest(store, tokens))
        work = partial(_judge, Probe(folder), store, tokens)
        return dict(fill_arrays(folder / "judged", key, len(tokens), work, f"Judging {folder.name}", CHUNK, 1))


def _judge(probe: Probe, store: SceneStore, tokens: list[str], rows: range) -> dict[str, np.ndarray]:
    """The hard pool is a fresh bank: the same 64 plans for every run, about a third of them unsafe."""
    scenes = [store[tokens[row]] for row in rows]
    measures = {}
    encoded = probe.encode(scenes)
    hard = np.array([make_bank(scene, "v1", _HARD_SEED)[0] for scene in scenes])
    for name, plans in zip(POOLS, (probe.network.generate(encoded), probe.tensor(hard))):
        utility = probe.utilities(encoded, plans)
        truth = true_outcomes(scenes, plans.cpu().numpy(), ["v1"])["v1"][..., 0]
        measures[f"{name}_pdms"] = 100 * pick(truth, utility.argmax(axis=1))
        measures[f"{name}_right"], measures[f"{name}_pairs"] = ordered_pairs(utility, truth)
    return measures
