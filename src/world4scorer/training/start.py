"""Begin a run with the weights of another, which may lack the route point and some of the score heads."""

from __future__ import annotations

from pathlib import Path

import torch
from torch.nn import functional

from world4scorer.errors import InputError
from world4scorer.model.checkpoint import load_tensors, load_weights
from world4scorer.model.network import World4Scorer
from world4scorer.planner.run_files import WEIGHTS, read_run, weights_digest
from world4scorer.settings import Settings

_EGO = "ego_encoder.weight"


def check_start(start: Path, folder: Path, settings: Settings) -> tuple[str, list[str]]:
    """Refuse a start that cannot work before any work is done. Returns its digest and the logs that it has seen."""
    if start.resolve() == folder.resolve():
        raise InputError(f"{folder} cannot start from itself. Choose another folder for the new run.")
    earlier, record = read_run(start)
    if earlier.recipe.independent != settings.recipe.independent:
        raise InputError(
            f"{start} has the network of recipe {earlier.recipe.name}, which {settings.recipe.name} cannot start from."
        )
    if not record["finished"]:
        raise InputError(f"{start} has not finished training, so no run can start from it yet.")
    with torch.random.fork_rng([]):
        warm_start(World4Scorer(settings), start)
    return weights_digest(start), [*record["data"]["training_logs"], *record["data"]["validation_logs"]]


def warm_start(network: World4Scorer, start: Path) -> None:
    """The route point's columns begin at zero, so the network at first plans exactly as the earlier one did."""
    weights, own = load_tensors(start / WEIGHTS), network.state_dict()
    if _EGO in weights and (added := own[_EGO].shape[1] - weights[_EGO].shape[1]) > 0:
        weights[_EGO] = functional.pad(weights[_EGO], (0, added))
    heads = {name: weights.get(name, fresh) for name, fresh in own.items() if name.startswith("score_heads.")}
    rest = {name: tensor for name, tensor in weights.items() if not name.startswith("score_heads.")}
    load_weights(network, {**rest, **heads}, start / WEIGHTS)
