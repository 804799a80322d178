"""Which scenes train and which validate. Whole logs go one way or the other, since their frames are near copies."""

from __future__ import annotations

import zlib
from collections.abc import Sequence

from world4scorer.errors import InputError
from world4scorer.jobs.progress import note
from world4scorer.scene.store import SceneStore

VALIDATION_SHARE = 0.1


def divide(
    store: SceneStore, metric: str, validation: Sequence[str] = (), all_train: bool = False
) -> tuple[list[str], list[str]]:
    """The tokens of the training logs and of the validation logs. With `all_train`, the first may be empty.

    `validation` names logs, or is ["none"]. By default it is the split's own list, or else a tenth of the logs.
    """
    tokens = _trainable_tokens(store, metric)
    logs = sorted({store.entry(token).name for token in tokens}, key=lambda name: zlib.crc32(name.encode()))
    held_out = _validation_logs(store, logs, validation)
    if len(held_out) == len(logs) and not all_train:
        raise InputError(f"No log of {store.path} is left for training. Pass `--validation none` to train on them all.")
    training = [token for token in tokens if store.entry(token).name not in held_out]
    return training, [token for token in tokens if store.entry(token).name in held_out]


def _trainable_tokens(store: SceneStore, metric: str) -> list[str]:
    tokens = [token for token, scene in store.items() if {"v1", metric} <= {*scene.metrics} and scene.has_human]
    if not tokens:
        raise InputError(f"{store.path} has no scene with 5 s of annotations and a recorded human drive to train on.")
    if len(tokens) < len(store):
        note(f"{len(store) - len(tokens)} scenes lack 5 s of annotations or a recorded drive, and are not used.")
    not_test = [token for token in tokens if store.entry(token).split != "test"]
    if not not_test:
        note("These scenes are all of the data split `test`. NAVSIM's rules forbid training on its own.")
        return tokens
    if len(not_test) < len(tokens):
        note(f"{len(tokens) - len(not_test)} scenes of the data split `test` are kept out of training.")
    return not_test


def _validation_logs(store: SceneStore, logs: Sequence[str], asked: Sequence[str]) -> set[str]:
    if list(asked) == ["none"]:
        return set()
    if unknown := set(asked) - set(logs):
        raise InputError(f"{store.path} has no training log {min(unknown)} to validate on.")
    listed = set(store.info.get("validation_logs", ())).intersection(logs)
    a_tenth = logs[: max(round(VALIDATION_SHARE * len(logs)), 1)]
    return set(asked) or listed or set(a_tenth)
