"""Outcome heads: how near a plan will bring the cube to its target, learned from replayed candidates.

Both score latent paths (..., 6, latent) that begin with the present, the goal's latent, and plans (..., 5, 25).
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from world4scorer.cube.search import cost, standardised
from world4scorer.cube.settings import ACTION, BLOCK

_CENTRE_M = (0.425, 0.0, 0.0) * 2  # The table's centre, once for the cube and once for the hand.
_UNIT_M = 0.1
_NEAREST_SHARE = 0.3


class Groups(NamedTuple):
    """Candidates (groups, n, ...) that one iteration of one search compared, with what came of each."""

    paths: Tensor
    goals: Tensor
    plans: Tensor
    utility: Tensor  # Minus the cube's least distance from the target, in metres.
    places_m: Tensor  # (..., 6, 6): the cube and the hand, now and after each block.
    goal_m: Tensor  # (..., 3): the cube in the goal.


class RankingHead(nn.Module):
    """The paper's: a number from the predicted last latent, the goal and a summary of the plan, trained to rank."""

    def __init__(self, latent: int) -> None:
        super().__init__()
        inputs = 4 * latent + 1 + 2 * BLOCK * ACTION
        self.layers = nn.Sequential(
            nn.LayerNorm(inputs),
            nn.Linear(inputs, 256),
            nn.GELU(),
            nn.Dropout(0.05),
            nn.Linear(256, 128),
            nn.LayerNorm(128),
            nn.GELU(),
            nn.Linear(128, 1),
        )

    def forward(self, paths: Tensor, goals: Tensor, plans: Tensor) -> Tensor:
        last, goal = (functional.layer_norm(x, x.shape[-1:]) for x in (paths[..., -1, :], goals))
        deviation, mean = torch.std_mean(plans, dim=-2, correction=0)
        parts = [last, goal, last - goal, last * goal, cost(paths, goals).log1p()[..., None], mean, deviation]
        return self.layers(torch.cat(parts, dim=-1))[..., 0]

    def loss(self, groups: Groups) -> Tensor:
        scores = self(groups.paths, groups.goals, groups.plans)
        wanted = standardised(groups.utility)
        listwise = functional.cross_entropy(scores / 0.5, (wanted / 0.5).softmax(dim=-1))
        return functional.smooth_l1_loss(scores, wanted) + 0.25 * listwise


class TrackingHead(nn.Module):
    """Ours: follow the cube and the hand block by block, and measure the cube against where the goal has it.

    LeWM learned from an expert, so it believes that any plan near the cube lifts it. Replays show the misses, and
    thirty coordinates say far more about one than its rank does. Like the paper's head, it sees only latents and plans.
    """

    def __init__(self, latent: int, width: int = 128) -> None:
        super().__init__()
        self.locate = nn.Sequential(nn.Linear(latent, 2 * latent), nn.GELU(), nn.Linear(2 * latent, 6))
        self.start = nn.Linear(latent + 6, width)
        self.step = nn.Linear(BLOCK * ACTION + latent + 9, width)
        self.memory = nn.GRUCell(width, width)
        self.move = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, 7))

    def track(self, paths: Tensor, plans: Tensor) -> Tensor:
        """As `Groups.places_m`, in units of 0.1 m from the table's centre."""
        shape = paths.shape[:-2]
        paths, plans = paths.flatten(0, -3), plans.flatten(0, -3)
        places = [self.locate(paths[:, 0])]
        state = self.start(torch.cat([paths[:, 0], places[0]], dim=-1)).tanh()
        for block, latent in zip(plans.unbind(1), paths[:, 1:].unbind(1)):
            cube, hand = places[-1].chunk(2, dim=-1)
            gap = 2 * (3 * (cube - hand)).tanh()  # This magnifies the small gaps, which decide a grasp.
            state = self.memory(functional.gelu(self.step(torch.cat([block, latent, cube, hand, gap], dim=-1))), state)
            carried, moved, touched = self.move(state).split([3, 3, 1], dim=-1)
            places.append(places[-1] + torch.cat([carried * touched.sigmoid(), moved], dim=-1))
        return torch.stack(places, dim=1).unflatten(0, shape)

    def forward(self, paths: Tensor, goals: Tensor, plans: Tensor) -> Tensor:
        distances = (self.track(paths, plans)[..., 1:, :3] - self.locate(goals)[..., None, :3]).norm(dim=-1)
        # Touching the target is enough, but a plan that also ends there leaves the second one less to do.
        return -torch.lerp(distances[..., -1], distances.min(dim=-1).values, _NEAREST_SHARE)

    def loss(self, groups: Groups) -> Tensor:
        centre_m = groups.places_m.new_tensor(_CENTRE_M)
        places = (groups.places_m - centre_m) / _UNIT_M
        goal = (groups.goal_m - centre_m[:3]) / _UNIT_M
        tracked = self.track(groups.paths, groups.plans)
        located_goal = self.locate(groups.goals)[..., :3]
        future_loss = functional.smooth_l1_loss(tracked[..., 1:, :], places[..., 1:, :], beta=0.2)
        present_loss = functional.smooth_l1_loss(tracked[..., 0, :], places[..., 0, :], beta=0.2)
        goal_loss = functional.smooth_l1_loss(located_goal, goal, beta=0.2)
        return future_loss + present_loss + goal_loss


HEADS: dict[str, type[RankingHead | TrackingHead]] = {"ranking": RankingHead, "tracking": TrackingHead}
