"""The scenes that a run uses, with their images checked, and the content of all else that it reads."""

from __future__ import annotations

import hashlib
import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

import msgspec

from world4scorer.cameras.audit import SceneCheck, check_scenes, digest_checks, require_cameras, usable_tokens
from world4scorer.errors import InputError
from world4scorer.jobs.files import digest, digest_files, read_typed, write_document
from world4scorer.planner.run_files import RunData, SceneCounts
from world4scorer.scene.store import SceneStore
from world4scorer.settings import Settings
from world4scorer.training.split import divide

FORMAT, VERSION = "image check", 1
# Checking all of navtrain's images would take a minute at each requeue, so a large set's are only sampled then.
LARGE_SET = 20_000
RECHECKED_SCENES = 2_000


class ImageCheck(TypedDict):
    """A check of the images, which a run keeps for when it resumes."""

    key: str  # It names the scenes, and which of their images were checked.
    checks: list[SceneCheck]


class _OptionalDigests(TypedDict, total=False):
    bank: str
    future_targets: str


class Digests(_OptionalDigests):
    """The content of the scenes (`digest`), of their pictures, and of any file that the recipe names."""

    digest: str
    pictures: str


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The first `training` tokens train, and the last `validation` validate. The two may overlap."""

    store: SceneStore
    tokens: list[str]
    training: int
    validation: int
    has_later_view: list[bool]  # For each token, whether it trains and the teacher's image is there.
    left_out: int
    digests: Digests
    image_check: ImageCheck

    def describe(self) -> RunData:
        """The entry `data` of run.json."""

        def logs(tokens: Sequence[str]) -> list[str]:
            return sorted({self.store.entry(token).name for token in tokens})

        return {
            "source": self.store.source,
            **self.digests,
            "scenes": SceneCounts(training=self.training, validation=self.validation, left_out=self.left_out),
            "training_logs": logs(self.tokens[: self.training]),
            "validation_logs": logs(self.tokens[len(self.tokens) - self.validation :]),
        }


def choose_data(
    store: SceneStore,
    settings: Settings,
    validation: Sequence[str] = (),
    partial: bool = False,
    kept: Path | None = None,
) -> TrainingData:
    """`kept` is where an earlier start of the run may have left its check of the images."""
    preset, recipe = settings.preset, settings.recipe
    training, held_out = divide(store, recipe.labels, validation, preset.train_on_validation)
    wanted = training + held_out
    ahead = recipe.future_frames if recipe.needs_teacher else None
    has_cameras = preset.encoder_kind.has_cameras
    if has_cameras:
        require_cameras(store)
    key = digest(store.digest, wanted, has_cameras, ahead)
    checks = _check_images(store, wanted, has_cameras, ahead, kept, key)
    check_of = dict(zip(wanted, checks))
    usable = set(usable_tokens(store, wanted, checks, partial))
    training = [token for token in training if token in usable]
    held_out = [token for token in held_out if token in usable]
    tokens = training + held_out
    count = len(tokens) if preset.train_on_validation else len(training)
    if not count:
        raise InputError(f"No training scene of {store.path} has all its images.")

    digests = Digests(
        digest=hashlib.sha256(repr((store.digest, training, held_out)).encode()).hexdigest()[:16],
        pictures=digest_checks(check_of[token] for token in tokens),
    )
    if recipe.bank_file:
        digests["bank"] = digest_files(Path(recipe.bank_file))
    if recipe.future_file:
        digests["future_targets"] = digest_files(Path(recipe.future_file))
    has_later_view = [row < count and check_of[token].has_later_view for row, token in enumerate(tokens)]
    left_out = len(wanted) - len(tokens)
    image_check = ImageCheck(key=key, checks=checks)
    return TrainingData(store, tokens, count, len(held_out), has_later_view, left_out, digests, image_check)


def keep_image_check(data: TrainingData, path: Path) -> None:
    write_document(path, FORMAT, VERSION, data.image_check)


def _check_images(
    store: SceneStore, tokens: Sequence[str], present: bool, ahead: int | None, kept: Path | None, key: str
) -> list[SceneCheck]:
    """The kept check stands if a random sample of the scenes still agrees with it."""
    checks = _kept_checks(kept, key) if kept and len(tokens) > LARGE_SET else None
    if checks:
        rows = sorted(random.Random().sample(range(len(tokens)), RECHECKED_SCENES))
        if check_scenes(store, [tokens[row] for row in rows], present, ahead) == [checks[row] for row in rows]:
            return checks
    return check_scenes(store, tokens, present, ahead)


def _kept_checks(path: Path, key: str) -> list[SceneCheck] | None:
    """None if the file is missing, damaged or of other scenes, for then the check is simply made again."""
    try:
        kept = read_typed(path, FORMAT, VERSION, ImageCheck)
    except InputError:
        return None
    return msgspec.convert(kept["checks"], list[SceneCheck]) if kept["key"] == key else None
