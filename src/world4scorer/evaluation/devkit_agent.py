"""Our planner as an agent of the official devkit, v1.1 or v2. See docs/navsim.md."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
from navsim.agents.abstract_agent import AbstractAgent
from navsim.common.dataclasses import SensorConfig, Trajectory
from nuplan.planning.simulation.trajectory.trajectory_sampling import TrajectorySampling

from world4scorer.formats.navsim_logs import CAMERA_NAMES, command_index
from world4scorer.planner.planner import Planner
from world4scorer.scene.log import HISTORY_FRAMES
from world4scorer.scene.observation import COMMANDS, EgoState, Observation

_V2 = "trajectory_sampling" in inspect.signature(AbstractAgent.__init__).parameters


class World4ScorerAgent(AbstractAgent):
    """`run` is a run's folder or an exported file. The weights that choose default to the devkit's own version.

    The devkit gives no times and hands over scenes in any order, so there is no re-ranking.
    Its default Ray workers hide the GPUs. With `device="cuda"` that is an error, and not a slow run on the CPU.
    """

    def __init__(
        self, run: str, metric: str | None = None, trajectory_sampling: Any = None, device: str | None = None
    ) -> None:
        self._sampling = TrajectorySampling(time_horizon=4, interval_length=0.5)
        if trajectory_sampling not in (None, self._sampling):
            raise ValueError(f"The planner gives 8 poses 0.5 s apart, not {trajectory_sampling}.")
        if _V2:
            super().__init__(self._sampling)
        else:
            super().__init__()
        self._run = run
        self._metric = metric or ("v2" if _V2 else "v1")
        self._device = device

    def name(self) -> str:
        return "World4Scorer"

    def initialize(self) -> None:
        self._planner = Planner.load(self._run, self._metric, rerank=False, device=self._device)

    def get_sensor_config(self) -> Any:
        sensors = SensorConfig.build_no_sensors()
        for camera in CAMERA_NAMES:  # The devkit counts frames from the oldest, so this index is the present one.
            setattr(sensors, camera.lower(), [HISTORY_FRAMES])
        return sensors

    def compute_trajectory(self, agent_input: Any) -> Any:
        status = agent_input.ego_statuses[-1]
        cameras = agent_input.cameras[-1]
        vx, vy, ax, ay = map(float, (*status.ego_velocity, *status.ego_acceleration))
        images = [getattr(cameras, camera.lower()).image for camera in CAMERA_NAMES]
        command = COMMANDS[command_index(status.driving_command)]
        observation = Observation(images, EgoState(vx, vy, ax, ay), command)
        return Trajectory(self._planner.plan(observation).poses.astype(np.float32), self._sampling)
