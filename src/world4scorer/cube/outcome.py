"""Train an outcome head on the labels, keeping the epoch that best orders the candidates of held-out episodes."""

from __future__ import annotations

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from world4scorer.cube.episodes import Episodes
from world4scorer.cube.fitting import fit
from world4scorer.cube.heads import HEADS, Groups
from world4scorer.cube.results import HeadReport
from world4scorer.cube.search import Head, Search, cost
from world4scorer.cube.settings import BLOCK, HORIZON
from world4scorer.errors import InputError
from world4scorer.jobs.arrays import Arrays
from world4scorer.jobs.progress import track

VALIDATION_SHARE = 0.2
SPLIT_SEED = 314159
LEAST_SPREAD_M = 1e-4  # A group whose utilities deviate less has no ranking.
LEAST_GAP_M = 1e-7  # Two candidates whose utilities differ less are a tie.


class GroupBatches:
    """Item i is step i's groups, as indices."""

    def __init__(self, groups: np.ndarray, size: int, epochs: int, seed: int) -> None:
        self.groups = groups
        self.size = size
        self.epochs = epochs
        self.seed = seed
        self.per_epoch = math.ceil(len(groups) / size)

    def __len__(self) -> int:
        return self.epochs * self.per_epoch

    def __getitem__(self, step: int) -> np.ndarray:
        epoch, place = divmod(step, self.per_epoch)
        return np.random.default_rng([self.seed, epoch]).permutation(self.groups)[place * self.size :][: self.size]


@torch.no_grad()
def gather(search: Search, episodes: Episodes, labels: Arrays) -> Groups:
    """The labels with their predicted paths. They stay on the CPU, where even the paper's millions fit."""
    device = search.model.positions.device
    rows, per_row, count = labels["plans"].shape[:3]
    latents = torch.tensor(labels["latents"])
    plans = torch.from_numpy(labels["plans"])
    paths = torch.empty(rows, per_row * count, HORIZON + 1, latents.shape[-1])
    for row in track(range(rows), "Predicting the candidates"):
        paths[row] = search.paths(latents[row, 0].to(device), plans[row].flatten(0, 1).to(device))

    def for_each_candidate(values: Tensor) -> Tensor:
        return values.repeat_interleave(per_row, dim=0)[:, None].expand(-1, count, -1)

    places_m = torch.tensor(labels["places_m"]).flatten(0, 1)
    goal_m = for_each_candidate(torch.tensor(episodes.target_m(labels["start"])).float())
    distances_m = (places_m[:, :, 1:, :3] - goal_m[:, :, None]).norm(dim=-1)
    return Groups(
        paths=paths.view(rows * per_row, count, *paths.shape[2:]),
        goals=for_each_candidate(latents[:, 1]),
        plans=plans.flatten(0, 1),
        utility=-distances_m.min(dim=-1).values,
        places_m=places_m[:, :, ::BLOCK],
        goal_m=goal_m,
    )


def train_head(search: Search, episodes: Episodes, labels: Arrays, path: Path) -> tuple[Head, HeadReport]:
    settings = search.settings
    device = search.model.positions.device
    groups = gather(search, episodes, labels)
    demonstrations = np.repeat(episodes.episode_of(labels["start"]), settings.label_groups)
    # A group whose candidates all leave the cube alone has no ranking, but it does show how they missed.
    training, validation = _split(groups, demonstrations, train_on_unranked=settings.head == "tracking")

    def pick(indices: Tensor) -> Groups:
        return Groups(*(part[indices].to(device) for part in groups))

    def accuracy(score: Head) -> float:
        return _pairwise_accuracy(score, map(pick, torch.from_numpy(validation).split(64)))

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
    return head, HeadReport(
        candidates=groups.utility.numel(),
        training_groups=len(training),
        validation_groups=len(validation),
        head_accuracy=accuracy(head),
        cost_accuracy=accuracy(lambda paths, goals, _: -cost(paths, goals)),
    )


def _split(groups: Groups, demonstrations: np.ndarray, train_on_unranked: bool) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the groups for training and for validation, which never share a demonstration."""
    ranked = (groups.utility.std(dim=1, correction=0) >= LEAST_SPREAD_M).numpy()
    shuffled = np.random.default_rng(SPLIT_SEED).permutation(np.unique(demonstrations[ranked]))
    if len(shuffled) < 2:
        raise InputError("Hardly any labelled candidate moved the cube. Raise label_tasks, and pass --overwrite.")
    held_out = np.isin(demonstrations, shuffled[: max(round(VALIDATION_SHARE * len(shuffled)), 1)])
    training = ~held_out if train_on_unranked else ~held_out & ranked
    return np.flatnonzero(training), np.flatnonzero(held_out & ranked)


@torch.no_grad()
def _pairwise_accuracy(score: Head, batches: Iterable[Groups]) -> float:
    """The share of the pairs within a group, ties aside, in which the better candidate scores higher."""
    right = pairs = 0
    for groups in batches:
        scores = score(groups.paths, groups.goals, groups.plans)
        better = groups.utility[:, :, None] - groups.utility[:, None] > LEAST_GAP_M
        scored_higher = scores[:, :, None] > scores[:, None]
        right += int((better & scored_higher).sum())
        pairs += int(better.sum())
    return right / pairs
