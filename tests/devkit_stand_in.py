"""Stand-ins for what an agent meets in NAVSIM's devkit, v1.1 and v2.2.

They follow the signatures and checks of navsim/agents/abstract_agent.py and navsim/common/dataclasses.py, and the calls
of navsim/planning/script/run_pdm_score.py.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace

import numpy as np
import torch

SENSORS = ("cam_f0", "cam_l0", "cam_l1", "cam_l2", "cam_r0", "cam_r1", "cam_r2", "cam_b0", "lidar_pc")
FRAMES = 4  # An agent's input holds three past frames, and then the present one.


@dataclass(frozen=True)
class TrajectorySampling:
    time_horizon: float
    interval_length: float


@dataclass
class Trajectory:
    poses: np.ndarray
    trajectory_sampling: TrajectorySampling = TrajectorySampling(4, 0.5)

    def __post_init__(self):
        assert self.poses.shape == (self.trajectory_sampling.time_horizon / self.trajectory_sampling.interval_length, 3)


class SensorConfig:
    """Each sensor is on, off, or on in a list of frames."""

    __slots__ = SENSORS

    @classmethod
    def build_no_sensors(cls):
        config = cls()
        for sensor in SENSORS:
            setattr(config, sensor, False)
        return config

    def get_sensors_at_iteration(self, iteration):
        wanted = {sensor: getattr(self, sensor) for sensor in SENSORS}
        return [sensor for sensor, on in wanted.items() if on is True or (isinstance(on, list) and iteration in on)]


class AgentOfV1(torch.nn.Module, ABC):
    def __init__(self, requires_scene=False):
        super().__init__()
        self.requires_scene = requires_scene

    @abstractmethod
    def name(self): ...

    @abstractmethod
    def get_sensor_config(self): ...

    @abstractmethod
    def initialize(self): ...


class AgentOfV2(AgentOfV1):
    def __init__(self, trajectory_sampling, requires_scene=False):
        super().__init__(requires_scene)
        self._trajectory_sampling = trajectory_sampling


def modules(version):
    """The devkit's modules that an agent imports, by name."""
    contents = {
        "navsim.agents.abstract_agent": {"AbstractAgent": {"v1": AgentOfV1, "v2": AgentOfV2}[version]},
        "navsim.common.dataclasses": {"SensorConfig": SensorConfig, "Trajectory": Trajectory},
        "nuplan.planning.simulation.trajectory.trajectory_sampling": {"TrajectorySampling": TrajectorySampling},
    }
    made = {name: ModuleType(name) for name in contents}
    for name, module in made.items():
        vars(module).update(contents[name])
    return made


def agent_input(sensor_config, images, motion, command):
    """As the devkit's loader gives it: only the sensors asked for have an image. The past is all zeros and black.

    `images` is by sensor, `motion` is (vx, vy, ax, ay), and `command` is one-hot: left, straight, right, unknown.
    """
    statuses, cameras = [], []
    for frame in range(FRAMES):
        scale = int(frame == FRAMES - 1)
        velocity, acceleration = scale * np.array(motion, np.float32).reshape(2, 2)
        statuses.append(
            SimpleNamespace(ego_velocity=velocity, ego_acceleration=acceleration, driving_command=scale * command)
        )
        loaded = {sensor: scale * images[sensor] for sensor in sensor_config.get_sensors_at_iteration(frame)}
        cameras.append(SimpleNamespace(**{sensor: SimpleNamespace(image=loaded.get(sensor)) for sensor in SENSORS}))
    return SimpleNamespace(ego_statuses=statuses, cameras=cameras)
