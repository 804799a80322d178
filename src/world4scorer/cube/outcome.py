"""Train an outcome head on the labels, keeping the epoch that best orders the candidates of held-out episodes."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from world4scorer.cube.episodes import Episodes
from world4scorer.cube.fitting import fit
from world4scorer.cube.heads import HEADS, Groups
from world4scorer.cube.search import Head, Search, cost
from world4scorer.cube.settings import BLOCK, HORIZON
from world4scorer.errors import InputError
from world4scorer.jobs.arrays import Arrays
from world4scorer.jobs.progress import track

VALIDATION_SHARE, SPLIT_SEED = 0.2, 314159
LEAST_SPREAD_M, LEAST_GAP_M = 1e-4, 1e-7


class GroupBatches:
    """Item i is step i's groups, as indices."""

    def __init__(self, groups: np.ndarray, size: int, epochs: int, seed: int) -> None:
        self.groups, self.size, self.epochs, self.seed = groups, size, epochs, seed
        self.per_epoch = -(-len(groups) // size)

    def __len__(self) -> int:
        return self.epochs * self.per_epoch

    def __getitem__(self, step: int) -> np.ndarray:
        epoch, place = divmod(step, self.per_epoch)
        return np.random.default_rng([self.seed, epoch]).permutation(self.groups)[place * self.size :][: self.size]


@torch.no_grad()
def gather(search: Search, episodes: Episodes, labels: Arrays) -> Groups:
    """On the CPU, where even the paper's millions of candidates fit."""
    device, (rows, per_row, count) = search.model.positions.device, labels["plans"].shape[:3]
    latents, plans = torch.tensor(labels["latents"]), torch.from_numpy(labels["plans"])
    paths = torch.empty(rows, per_row * count, HORIZON + 1, latents.shape[-1])
    for row in track(range(rows), "Predicting the candidates"):
        paths[row] = search.paths(latents[row, 0].to(device), plans[row].flatten(0, 1).to(device))
    goal_m, places_m = torch.tensor(episodes.target_m(labels["start"])).float(), torch.tensor(labels["places_m"])

    def for_each(values: Tensor) -> Tensor:
        return values.repeat_interleave(per_row, dim=0)[:, None].expand(-1, count, -1)

    places_m, goal_m = places_m.flatten(0, 1), for_each(goal_m)
    utility = -(places_m[:, :, 1:, :3] - goal_m[:, :, None]).norm(dim=-1).min(dim=-1).values
    paths = paths.view(rows * per_row, count, *paths.shape[2:])
    return Groups(paths, for_each(latents[:, 1]), plans.flatten(0, 1), utility, places_m[:, :, ::BLOCK], goal_m)


def train_head(search: Search, episodes: Episodes, labels: Arrays, path: Path) -> tuple[Head, dict[str, float]]:
    """Also returns the counts of groups, and the share of validation pairs that the head and the cost order rightly."""
    settings, device, groups = search.settings, search.model.positions.device, gather(search, episodes, labels)
    owners = np.repeat(episodes.episode_of(labels["start"]), settings.label_groups)
    varied = (groups.utility.std(dim=1, correction=0) >= LEAST_SPREAD_M).numpy()
    listed = np.random.default_rng(SPLIT_SEED).permutation(np.unique(owners[varied]))
    if len(listed) < 2:
        raise InputError("Hardly any labelled candidate moved the cube. Raise label_tasks, and pass --overwrite.")
    held_out = np.isin(owners, listed[: max(round(VALIDATION_SHARE * len(listed)), 1)])
    # A group whose candidates all leave the cube alone has no ranking, but it does show how they missed.
    training, validation = (
        np.flatnonzero(~held_out & (varied | (settings.head == "tracking"))),
        np.flatnonzero(held_out & varied),
    )

    def pick(indices: Tensor) -> Groups:
        return Groups(*(part[indices].to(device) for part in groups))

    @torch.no_grad()
    def accuracy(score: Head) -> float:
        right = pairs = 0
        for part in map(pick, torch.from_numpy(validation).split(64)):
            scores, better = score(*part[:3]), part.utility[:, :, None] - part.utility[:, None] > LEAST_GAP_M
            right, pairs = (
                right + int((better & (scores[:, :, None] > scores[:, None])).sum()),
                pairs + int(better.sum()),
            )
        return right / pairs

    torch.manual_seed(settings.seed)
    head = HEADS[settings.head](settings.latent).to(device)
    optimiser = torch.optim.AdamW(head.parameters(), settings.head_rate, weight_decay=settings.head_decay, foreach=True)
    batches = GroupBatches(training, settings.head_batch, settings.head_epochs, settings.seed)
    fit(
        head,
        optimiser,
        batches,
        lambda indices: head.loss(pick(indices)),
        path,
        "Training the outcome head",
        merit=lambda step: None if step % batches.per_epoch else accuracy(head.eval()),
    )
    counts = {
        "candidates": groups.utility.numel(),
        "training_groups": len(training),
        "validation_groups": len(validation),
    }
    return head, {
        **counts,
        "head_accuracy": accuracy(head),
        "cost_accuracy": accuracy(lambda paths, goals, _: -cost(paths, goals)),
    }
