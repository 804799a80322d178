"""NAVSIM v2's two-stage protocol: a recorded scene, and then synthetic ones that start where its plan might end."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from world4scorer.errors import InputError
from world4scorer.pdm.pairs import FrameRollouts, is_adjacent
from world4scorer.scene.frames import world_from_ego
from world4scorer.scene.store import SceneStore, group_tokens

FOLLOW_UP_VARIANCE_M2 = 0.1


class Side(NamedTuple):
    """A first-stage scene and its second-stage follow-ups, as tokens. A group has two sides, in adjacent frames."""

    first: str
    follow_ups: list[str]

    @property
    def tokens(self) -> list[str]:
        return [self.first, *self.follow_ups]


class Group(NamedTuple):
    later: Side
    earlier: Side


def whole_groups(store: SceneStore, planned: Collection[str]) -> list[Group]:
    """The groups that have a plan for each of their scenes."""
    groups = []
    for group in store.groups:
        if all(token in planned for token in group_tokens(group)):
            now, before, pairs = group
            later = Side(now, [token for token, _ in pairs])
            earlier = Side(before, [token for _, token in pairs])
            groups.append(Group(later, earlier))
    if not groups:
        raise InputError(f"No two-stage group of {store.path} has a plan for each of its scenes.")
    return groups


def extended_comfort_in_groups(
    groups: Sequence[Group], rollouts: Mapping[str, FrameRollouts]
) -> Iterator[tuple[str, bool]]:
    """Each token and its extended comfort. Parity: both scenes of a pair get the pair's."""
    for group in groups:
        for later, earlier in zip(group.later.tokens, group.earlier.tokens):
            gap_us = rollouts[later].frame.time_us - rollouts[earlier].frame.time_us
            if not is_adjacent(gap_us):
                raise InputError(f"The split pairs {later} with {earlier}, but they are {gap_us / 1e6:.2f} s apart.")
            smooth = rollouts[later].smooth_after(rollouts[earlier])[0]
            yield later, smooth
            yield earlier, smooth


def follow_up_weights(store: SceneStore, side: Side, plan: np.ndarray) -> np.ndarray:
    """By how near each starts to the first plan's last pose (not its rollout's). They are equal if none is near."""
    end = world_from_ego(plan[-1, :2], store[side.first].pose)
    squares_m2 = np.array([((store[token].pose[:2] - end) ** 2).sum() for token in side.follow_ups])
    weights = np.exp(-squares_m2 / (2 * FOLLOW_UP_VARIANCE_M2))
    return weights / weights.sum() if weights.sum() > 1e-8 else np.full(len(weights), 1 / len(weights))
