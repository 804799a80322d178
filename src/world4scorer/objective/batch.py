"""Batches as typed records, each field of which says what becomes of it when left and right are exchanged."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

import numpy as np
from torch import Tensor

from world4scorer.scene.observation import mirror_status

R = TypeVar("R", bound="Record")
# It changes an array (batch, ...) in place, in the samples that a mask (batch,) chooses.
Mirror = Callable[[np.ndarray, np.ndarray], None]
POSE_SIGNS = np.array([1, -1, -1], np.float32)  # A pose times these is its mirror image.
_MIRRORED_CAMERAS = [0, 1, 3, 2]


def mirror_poses(poses: np.ndarray, chosen: np.ndarray) -> None:
    poses[chosen] *= POSE_SIGNS


def _mirror_images(images: np.ndarray, chosen: np.ndarray) -> None:
    pixels = images.view("V3")  # Whole pixels reverse much faster than their channels.
    pixels[chosen] = pixels[chosen][:, _MIRRORED_CAMERAS, :, ::-1]


def _mirror_statuses(statuses: np.ndarray, chosen: np.ndarray) -> None:
    statuses[chosen] = mirror_status(statuses[chosen])


def mirrored_by(mirror: Mirror) -> Any:
    """Declare a field of a `Record`, and how it is mirrored."""
    return field(metadata={"mirror": mirror})


def symmetric() -> Any:
    """Declare a field of a `Record` that mirroring leaves as it is."""
    return field(metadata={"mirror": None})


def nested() -> Any:
    """Declare a field of a `Record` that is a record itself, or None."""
    return field(metadata={"mirror": Record.mirror})


@dataclass(frozen=True, eq=False)
class Record:
    """Each field is declared with `mirrored_by`, `symmetric` or `nested`.

    Tensors follow the record to its device. NumPy arrays stay on the host.
    """

    def __post_init__(self) -> None:
        for entry in fields(self):
            if "mirror" not in entry.metadata:
                name = f"{type(self).__name__}.{entry.name}"
                raise TypeError(f"Say how {name} is mirrored: declare it with mirrored_by, symmetric or nested.")

    def mirror(self, chosen: np.ndarray) -> None:
        """Exchange left and right in the chosen samples, in place. The record must still be on the host."""
        for entry in fields(self):
            value = getattr(self, entry.name)
            mirror = entry.metadata["mirror"]
            if mirror and value is not None:
                mirror(value.numpy() if isinstance(value, Tensor) else value, chosen)

    def map(self: R, function: Callable[[Tensor], Tensor]) -> R:
        """The same record, with the function applied to each tensor."""
        changes: dict[str, Any] = {}
        for name, value in vars(self).items():
            if isinstance(value, Record):
                changes[name] = value.map(function)
            elif isinstance(value, Tensor):
                changes[name] = function(value)
        return replace(self, **changes)

    def pin_memory(self: R) -> R:
        """torch's loader calls this, so that the copy to a GPU need not wait."""
        return self.map(Tensor.pin_memory)


@dataclass(frozen=True, eq=False)
class BankSamples(Record):
    """Some of each scene's bank, with their true outcomes."""

    plans: Tensor = mirrored_by(mirror_poses)  # (batch, n, 8, 3)
    labels: Tensor = symmetric()  # (batch, n, heads)
    weights: Tensor = symmetric()  # (batch,), which make the loss a mean over the step's scenes that have a bank


@dataclass(frozen=True, eq=False)
class FutureSamples(Record):
    """The teacher saw the real future, so a mirrored sample has the weight zero."""

    targets: Tensor = symmetric()  # float16 (batch, 384)
    weights: Tensor = symmetric()  # (batch,), which make the loss a mean over the step's scenes that have a target


@dataclass(frozen=True, eq=False)
class Batch(Record):
    """One device's share of a training step."""

    # Only the labeller reads these two, so they stay on the host.
    rows: np.ndarray = symmetric()  # (batch,): which examples these are
    mirrored: np.ndarray = symmetric()  # bool (batch,)

    images: Tensor = mirrored_by(_mirror_images)  # uint8 (batch, camera, height, width, 3)
    status: Tensor = mirrored_by(_mirror_statuses)  # (batch, 11), or (batch, 13) with a route point
    targets: Tensor = mirrored_by(mirror_poses)  # (batch, 2, 8, 3): the human's drive, and a faster one
    bank: BankSamples = nested()
    future: FutureSamples | None = nested()  # None if no scene of the run has a future target.

    @property
    def human(self) -> Tensor:
        """The logged trajectory (batch, 8, 3)."""
        return self.targets[:, 0]
