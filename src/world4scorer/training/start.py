"""Begin a run with the weights of another, which may lack the route point and some of the score heads."""

from __future__ import annotations

from pathlib import Path

import torch
from torch.nn import functional

from world4scorer.errors import InputError
from world4scorer.model.checkpoint import load_weights
from world4scorer.model.network import World4Scorer
from world4scorer.planner.networks import make_network, network_class, read_weights
from world4scorer.planner.run_files import WEIGHTS, read_run, weights_digest
from world4scorer.settings import Settings

_EGO = "ego_encoder.weight"
_HEADS = "score_heads."


def check_start(start: Path, folder: Path, settings: Settings) -> tuple[str, list[str]]:
    """Refuse a start that cannot work before any work is done. Returns its digest and the logs that it has seen."""
    if start.resolve() == folder.resolve():
        raise InputError(f"{folder} cannot start from itself. Choose another folder for the new run.")
    earlier, record = read_run(start)
    if network_class(earlier) is not network_class(settings):
        raise InputError(
            f"{start} has the network of recipe {earlier.recipe.name}, which {settings.recipe.name} cannot start from. "
            f"Pass --recipe {earlier.recipe.name}, and --task driving if it is to drive."
        )
    if not record["finished"]:
        raise InputError(f"{start} has not finished training, so no run can start from it yet.")
    with torch.random.fork_rng([]):
        warm_start(make_network(settings), start)
    return weights_digest(start), [*record["data"]["training_logs"], *record["data"]["validation_logs"]]


def warm_start(network: World4Scorer, start: Path) -> None:
    """The route point's columns begin at zero, so the network at first plans exactly as the earlier one did."""
    earlier = read_weights(start / WEIGHTS)
    fresh = network.state_dict()
    weights = {name: tensor for name, tensor in earlier.items() if not name.startswith(_HEADS)}
    for name, tensor in fresh.items():
        if name.startswith(_HEADS):
            weights[name] = earlier.get(name, tensor)
    if _EGO in weights:
        added_columns = fresh[_EGO].shape[1] - weights[_EGO].shape[1]
        weights[_EGO] = functional.pad(weights[_EGO], (0, max(added_columns, 0)))
    load_weights(network, weights, start / WEIGHTS)
