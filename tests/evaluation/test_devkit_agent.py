"""The agent for the official devkit, against stand-ins for its v1.1 and v2."""

import importlib
import sys
from pathlib import Path

import devkit_stand_in as devkit
import numpy as np
import pytest
from roads import straight

import world4scorer as w4s
from world4scorer.scene.metrics import HEAD_ORDER

MODULE = "world4scorer.evaluation.devkit_agent"
RUN = Path(__file__).parents[1] / "stored/version-1/run"
# Each sensor has its own shade. Flat pictures pass for drawings, which is what the run was trained on.
IMAGES = {sensor: np.full((54, 96, 3), 10 * k + 10, np.uint8) for k, sensor in enumerate(devkit.SENSORS)}
STRAIGHT = np.array([0, 1, 0, 0])


@pytest.fixture(params=["v1", "v2"])
def version(request, monkeypatch):
    """Puts that version of the devkit in place."""
    for name, module in devkit.modules(request.param).items():
        monkeypatch.setitem(sys.modules, name, module)
    yield request.param
    sys.modules.pop(MODULE, None)


def make_agent(**options):
    """As Hydra does, by the import path that the manual gives."""
    return importlib.import_module(MODULE).World4ScorerAgent(run=str(RUN), device="cpu", **options)


def plan_with(agent, motion=(10, 0, 0, 0), command=STRAIGHT):
    return agent.compute_trajectory(devkit.agent_input(agent.get_sensor_config(), IMAGES, motion, command))


def test_it_asks_for_four_cameras_in_the_present_frame_and_for_no_scene(version):
    agent = make_agent()
    sensors = [sorted(agent.get_sensor_config().get_sensors_at_iteration(frame)) for frame in range(devkit.FRAMES)]
    assert sensors == [[], [], [], ["cam_b0", "cam_f0", "cam_l0", "cam_r0"]]
    assert agent.requires_scene is False


@pytest.mark.parametrize(("index", "command"), [(0, "left"), (1, "straight"), (2, "right"), (3, "unknown")])
def test_it_plans_as_the_planner_does(version, index, command):
    agent = make_agent()
    agent.initialize()
    trajectory = plan_with(agent, (7, 0.25, -1, 0.5), np.eye(4, dtype=int)[index])

    images = [IMAGES[sensor] for sensor in ("cam_f0", "cam_b0", "cam_l0", "cam_r0")]
    expected = w4s.Planner.load(RUN, version, device="cpu").plan(
        w4s.Observation(images, w4s.EgoState(7, 0.25, -1, 0.5), command)
    )
    np.testing.assert_array_equal(trajectory.poses, expected.poses)
    assert trajectory.poses.dtype == np.float32
    assert trajectory.trajectory_sampling == devkit.TrajectorySampling(4, 0.5)


class WrongWayOrSlow:
    """Its first candidate is fast but against the traffic, which only v2 punishes. Its second brakes."""

    def predict(self, images, status):
        self.images, self.status = images, status
        logits = np.full((1, 2, 6), 9.0)
        logits[0, 0, HEAD_ORDER.index("ddc")] = -9
        logits[0, 1, HEAD_ORDER.index("ep")] = 0
        return np.array([[straight(10), straight(10, -2)]]), logits, logits


@pytest.fixture
def network(monkeypatch):
    """It takes the place of the run's network in each planner that is loaded."""
    network = WrongWayOrSlow()
    load = w4s.Planner.load

    def load_and_swap(*arguments, **options):
        planner = load(*arguments, **options)
        planner.network = network
        return planner

    monkeypatch.setattr(w4s.Planner, "load", load_and_swap)
    return network


@pytest.mark.parametrize("metric", [None, "v1", "v2"])
def test_it_selects_for_the_devkits_metric_unless_told_otherwise(version, metric, network):
    agent = make_agent(metric=metric)
    agent.initialize()
    expected = {"v1": straight(10), "v2": straight(10, -2)}[metric or version]
    np.testing.assert_allclose(plan_with(agent).poses, expected, atol=1e-5)


def test_the_network_gets_the_present_frame_in_its_own_order(version, network):
    agent = make_agent()
    agent.initialize()
    plan_with(agent, (7, 1, 2, 3), np.array([0, 0, 1, 0]))
    assert network.images[0, :, 0, 0, 0].tolist() == [10, 80, 20, 50]  # Front, back, left and right.
    assert network.status[0].tolist() == [0, 0, 0, 7, 1, 2, 3, 0, 0, 1, 0]


def test_scenes_may_come_in_any_order_and_without_times(version):
    agent = make_agent()
    agent.initialize()
    slow, fast, slow_again = (plan_with(agent, (speed, 0, 0, 0)).poses for speed in (3, 12, 3))
    np.testing.assert_array_equal(slow, slow_again)
    assert not np.array_equal(slow, fast)


def test_only_the_planners_own_sampling_is_taken(version):
    agent = make_agent(trajectory_sampling=devkit.TrajectorySampling(4, 0.5))  # As v2's configuration passes it.
    assert agent.name() == "World4Scorer"
    with pytest.raises(ValueError, match="8 poses"):
        make_agent(trajectory_sampling=devkit.TrajectorySampling(4, 0.1))
