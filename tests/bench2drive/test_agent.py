import sys
from pathlib import Path

import numpy as np
import pytest
from carla_loop import PYTHON, SAVE_NAME, through_agent
from scripted import follower

import world4scorer as w4s
from world4scorer.bench2drive.comfort import read_comfort
from world4scorer.bench2drive.server import write_agent
from world4scorer.closed_loop.episode import Episode
from world4scorer.closed_loop.pilot import Pilot
from world4scorer.formats.carla import LINCOLN
from world4scorer.planner.driver import DriverOptions

pytestmark = pytest.mark.skipif(not PYTHON.exists(), reason="needs Python 3.8 with carla: `make .venv-carla/installed`")
LEFT_TURN = Episode("validation", 1, 4)


def path_of(world, step, ticks):
    world.clear(world.car.pose, np.inf)
    world.script, poses = iter(()), []
    for _ in range(ticks):
        world.tick(step())
        poses.append(world.car.pose)
    return np.array(poses)


@pytest.fixture
def agent(tmp_path, w4s_command):
    assert w4s_command("carla-agent", tmp_path / "team code/w4s_agent.py")[0] == 0
    return tmp_path / "team code/w4s_agent.py"


@pytest.mark.parametrize(("noise_deg", "within_m"), [(0.0, 0.05), (5e-6, 0.6)])
def test_a_left_turn_through_the_agent_is_the_towns_own(agent, tmp_path, noise_deg, within_m):
    script = [sys.executable, str(Path(__file__).parents[1] / "scripted.py")]
    agent.write_text(agent.read_text().replace(ascii([sys.executable, "-m", "world4scorer"]), ascii(script)))
    with LEFT_TURN.world(LINCOLN) as world:
        own = path_of(world, Pilot(world, follower(), DriverOptions()).step, 500)
    with LEFT_TURN.world(LINCOLN) as world, through_agent(world, agent, "run", tmp_path, noise_deg) as (step, sensors):
        through = path_of(world, step, 500)
    assert 1.0 < through[-1, 2] - through[0, 2] < 2.2
    assert np.hypot(*(through - own)[:, :2].T).max() < within_m
    assert read_comfort(tmp_path / SAVE_NAME / "metric_info.json") == 1

    cameras = [[s[key] for key in ("id", "x", "y", "yaw", "fov", "width", "height")] for s in sensors[:4]]
    assert cameras[1:3] == [
        ["rgb_back", -2, 0, 180, 110, 1600, 900],
        ["rgb_front_left", 0.27, -0.55, -55, 70, 1600, 900],
    ]
    assert [s["type"] for s in sensors[4:]] == ["sensor.other.gnss", "sensor.other.imu", "sensor.speedometer"]


def test_a_run_drives_through_w4s_and_its_death_is_loud(agent, run, tmp_path):
    with LEFT_TURN.world(LINCOLN) as world:
        own = path_of(world, Pilot(world, w4s.Planner.load(run), DriverOptions()).step, 25)
    with (
        pytest.raises(ChildProcessError, match="driver ended with status -9"),
        LEFT_TURN.world(LINCOLN) as world,
        through_agent(world, agent, run, tmp_path) as (step, _),
    ):
        np.testing.assert_allclose(path_of(world, step, 25), own, atol=0.02)
        step(kill=True)


def test_a_wrong_run_is_named_and_other_files_are_kept(agent, tmp_path):
    with (
        pytest.raises(ChildProcessError, match="nowhere is not a training run"),
        LEFT_TURN.world() as world,
        through_agent(world, agent, tmp_path / "nowhere", tmp_path),
    ):
        pass
    write_agent(agent)
    agent.write_text("mine")
    with pytest.raises(w4s.InputError, match="some other file"):
        write_agent(agent)
