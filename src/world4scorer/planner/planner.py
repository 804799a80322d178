"""Observations in, plans out."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from world4scorer.cameras.photographs import are_photographs
from world4scorer.errors import InputError
from world4scorer.planner.clock import Clock
from world4scorer.planner.inputs import network_inputs
from world4scorer.planner.onnx_network import OnnxNetwork
from world4scorer.planner.run_files import WEIGHTS, read_run, run_caveats, trained_on_drawings
from world4scorer.planner.selection import Plan, Selector
from world4scorer.scene.caveats import NO_CAVEATS, Caveats
from world4scorer.scene.observation import Observation
from world4scorer.settings import Settings


class Network(Protocol):
    def predict(self, images: np.ndarray, status: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The fields of `Pools`, from batches of `input_images` and `Observation.status`."""


class Pools(NamedTuple):
    """What the network gives for a batch of frames."""

    candidates: np.ndarray  # float32 (frames, n, 8, 3), in the ego frame
    logits: np.ndarray  # float32 (frames, n, heads)
    states: np.ndarray  # float32 (frames, n, width)


class Planner:
    """A trained network, and the rule that chooses among its candidates. Get one with `Planner.load`.

    `metric` picks the selection weights. As in the paper, "v2" also re-ranks, unless `rerank` says otherwise.
    With `drawings_only` it refuses photographs, which a network that has seen only drawings misreads.
    """

    def __init__(
        self,
        network: Network,
        settings: Settings,
        metric: str = "v2",
        rerank: bool | None = None,
        drawings_only: bool = False,
        caveats: Caveats = NO_CAVEATS,
    ) -> None:
        self.network = network
        self.settings = settings
        self.drawings_only = drawings_only and settings.preset.encoder_kind.has_cameras
        self.caveats = caveats
        if rerank is None:
            rerank = metric == "v2"
        self._selector = Selector(settings, metric, rerank)
        self._clock = Clock()

    @classmethod
    def load(
        cls,
        run: str | PathLike[str],
        metric: str = "v2",
        rerank: bool | None = None,
        device: str | None = None,
        exact: bool = False,
        allow_photographs: bool = False,
    ) -> Planner:
        """A run's folder, or a file from `w4s export`, on the GPU if there is one. `exact` keeps all in float32.

        A planner that was trained on drawn cameras refuses photographs, unless they are allowed.
        """
        network: Network
        if Path(run).suffix.lower() == ".onnx":
            network = exported = OnnxNetwork(Path(run), device)
            settings = exported.settings
            drawings = exported.trained_on_drawings
            caveats = exported.caveats
        else:
            settings, record = read_run(Path(run))
            drawings = trained_on_drawings(record)
            caveats = run_caveats(record)
            # Imported only here, so that an exported planner needs no torch.
            from world4scorer.planner.networks import load_network

            network = load_network(settings, Path(run) / WEIGHTS, device, exact)
        return cls(network, settings, metric, rerank, drawings_only=drawings and not allow_photographs, caveats=caveats)

    def reset(self) -> None:
        """Forget the previous plans of every drive. A gap of over 0.55 s has that effect on its own drive."""
        self._selector.reset()
        self._clock.reset()

    def plan(self, observation: Observation) -> Plan:
        """Propose candidates for one frame, and choose one."""
        pools = self.propose([observation])
        if self._selector.reranks:
            self._clock.check(observation, pools.candidates[0].tobytes() + pools.logits[0].tobytes())
        return self.choose(observation, pools.candidates[0], pools.logits[0])

    def propose(self, observations: Sequence[Observation]) -> Pools:
        """The network's candidates for a batch of frames, without choosing among them."""
        images, status = network_inputs(observations, self.settings)
        self.check_pictures(observations)
        return Pools(*self.network.predict(images, status))

    def check_pictures(self, observations: Sequence[Observation]) -> None:
        """Refuse photographs if the network knows only drawings."""
        if self.drawings_only and any(are_photographs(observation.images) for observation in observations):
            raise InputError(
                "This planner was trained on drawn cameras, and these images are photographs, which it would misread. "
                "Train on photographs, or prepare the scenes with --draw-cameras. "
                "To take them all the same, pass --allow-photographs to `w4s evaluate`, "
                "or allow_photographs=True to Planner.load."
            )

    def choose(self, observation: Observation, candidates: np.ndarray, logits: np.ndarray) -> Plan:
        """Pick from one frame's pool. Frames must come in order for re-ranking to apply."""
        return self._selector.choose(observation, candidates, logits)
