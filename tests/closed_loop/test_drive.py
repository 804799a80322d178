import json

import av
import numpy as np
import pytest
from scripted import follower

import world4scorer as w4s
from world4scorer.bench2drive.records import faults
from world4scorer.closed_loop.drive import drive, visit_towns
from world4scorer.closed_loop.episode import Episode
from world4scorer.closed_loop.expert import Expert
from world4scorer.closed_loop.hazards import HAZARDS
from world4scorer.closed_loop.pilot import Pilot
from world4scorer.closed_loop.referee import Referee
from world4scorer.closed_loop.visits import visit
from world4scorer.closed_loop.world import DRIVEN
from world4scorer.planner.controller import STOP, Control
from world4scorer.planner.driver import DriverOptions
from world4scorer.scene.frames import ego_from_world
from world4scorer.scene.log import PEDESTRIAN
from world4scorer.settings import make_settings
from world4scorer.town.roads import Roads
from world4scorer.town.streets import random_network
from world4scorer.town.traffic import libsumo, simulate
from world4scorer.training.run import train


def alone(world):
    """Leave only the car and what the hazard stages."""
    world.clear(world.car.pose, np.inf)
    for _ in range(10):
        world.tick(STOP)
    return world


def heedless(world):
    """The expert, made blind to everyone else and to the lights."""
    expert = Expert(world)
    expert._forecast, expert._stop_lines = lambda box: np.full((21, 6), np.nan), []
    world.obstacle_m = None
    return expert


def without_times(results):
    return [
        {**record, "meta": {**record["meta"], "duration_system": 0}} for record in results["_checkpoint"]["records"]
    ]


@pytest.mark.parametrize("number", range(len(HAZARDS)))
def test_each_hazard_catches_a_heedless_driver_and_not_the_expert(number):
    def record(make, number):
        with (episode := Episode("validation", 1, number)).world() as world:
            return episode.drive(world, make(alone(world)).step)[0]

    # Whether the oncoming cars of the left turn meet a heedless driver is a matter of timing.
    tries = range(number, 30 if number == 4 else 5, len(HAZARDS))
    caught = next(k for k in tries if any(name.startswith("collisions") for name in faults(record(heedless, k))))
    expert = record(Expert, caught)
    assert (expert["status"], faults(expert), expert["scores"]["score_composed"]) == ("Completed", {}, 100)
    assert expert["meta"]["route_length"] >= 150
    assert len(expert["infractions"]["min_speed_infractions"]) in range(16, 22)


def test_a_standing_car_is_blocked_after_a_minute_and_traffic_waits_behind_it():
    with (episode := Episode("validation", 1, 1)).world() as world:
        waiting = []

        def stand():
            behind = ego_from_world(world.boxes["pose"], world.car.pose)
            stopped = (np.hypot(*world.boxes["velocity_mps"].T) < 0.1) & (world.boxes["kind"] != PEDESTRIAN)
            waiting.append((stopped & (np.abs(behind[:, :2] - (-7, 0)) < (3, 1)).all(axis=1)).any())
            assert world.touched is None
            return STOP

        record, _ = episode.drive(world, stand)
    assert any(waiting)
    assert (record["status"], record["meta"]["duration_game"]) == ("Failed - Agent got blocked", 60.05)
    assert record["scores"]["score_composed"] < 1


def test_leaving_the_road_costs_its_share_and_then_ends_the_route():
    with (episode := Episode("validation", 1, 1)).world() as world:
        car = alone(world).car
        record, _ = episode.drive(world, lambda: Control(-0.15 * (car.ticks < 80), 0.4 * (car.speed_mps < 5), 0))
        assert libsumo.vehicle.getLaneID(DRIVEN)  # SUMO crashes now and then on a vehicle that is on no lane.
    assert record["status"] == "Failed - Agent deviated from the route"
    percent = float(record["infractions"]["outside_route_lanes"][0].split("(")[1].split("%")[0])
    assert 30 < percent < 100
    assert record["scores"]["score_penalty"] == pytest.approx(1 - percent / 100, abs=1e-4)


@pytest.mark.parametrize(("shown", "count"), [("r", 1), ("y", 0), ("G", 0)])
def test_only_crossing_on_red_is_running_a_light(shown, count):
    episode = next(e for e in (Episode("validation", 1, n) for n in range(1, 99, 5)) if first_light_m(e) < 130)
    with episode.world() as world:
        driver, referee = heedless(alone(world)), Referee(world)
        while world.arc_of(world.car.pose) < world.course.stop_lines()[0][0] + 4:
            world.tick(driver.step())
            world.signals = [shown] * len(world.signals)
            referee.watch()
        assert {red for _, red in world.lights()} == {shown != "G"}
    assert len(referee.infractions["red_light"]) == count


def test_yellow_shows_as_red_in_the_data_as_in_closed_loop(tmp_path, monkeypatch):
    roads = Roads(network := random_network(tmp_path, np.random.default_rng(0)), (0.0, 0.0), 1)
    shown = (["y", "r", "G"] * len(roads.signals))[: len(roads.signals)]
    monkeypatch.setattr("world4scorer.town.traffic.read_signals", lambda roads: shown)
    assert simulate(roads, network, 0.25, np.random.default_rng(0)).red[0, :3].tolist() == [True, True, False]


@pytest.mark.parametrize("number", [4, 9, 14, 19, 69])
def test_oncoming_cars_do_not_yield_at_a_left_turn_and_the_expert_gets_through(number):
    """On route 69 a car stops across the expert's path."""
    with (episode := Episode("test", 0, number)).world() as world:
        expert, junction, speeds = Expert(world), world.course.pose(world.course.starts_m[1] + 5), []

        def step():
            oncoming = np.array([world.state(f"staged{k}") for k in range(3)])
            speeds.extend(oncoming[np.hypot(*(oncoming[:, :2] - junction[:2]).T) < 20, 3])
            return expert.step()

        assert episode.drive(world, step)[0]["status"] == "Completed"
    assert min(speeds) > 4


def first_light_m(episode):
    with episode.world() as world:
        return (*world.course.stop_lines(), [np.inf])[0][0]


def test_a_drive_repeats_resumes_and_reports(run, tmp_path, w4s_command):
    whole = drive(run, tmp_path / "whole", 3, workers=2)
    drive(run, tmp_path / "resumed", 1, workers=1)
    first = (tmp_path / "resumed/RouteScenario_0_rep0/route.json").stat().st_mtime_ns
    code, printed = w4s_command("drive", run, "--out", tmp_path / "resumed", "--routes", 3, "--workers", 1)
    resumed = json.loads((tmp_path / "resumed/results.json").read_text())
    assert (code, without_times(resumed)) == (0, without_times(whole))
    assert (tmp_path / "resumed/RouteScenario_0_rep0/route.json").stat().st_mtime_ns == first
    scores = [record["scores"]["score_composed"] for record in resumed["_checkpoint"]["records"]]
    assert (resumed["driving score"], resumed["eval num"]) == (pytest.approx(np.mean(scores)), 3)
    assert printed.startswith(w4s_command("summarise", tmp_path / "whole")[1].strip())

    assert "other weights and settings" in w4s_command("drive", "expert", "--out", tmp_path / "whole", "--routes", 1)[0]
    assert "Choose another folder" in w4s_command("drive", "expert", "--out", run)[0]
    assert (
        w4s_command("drive", "expert", "--out", tmp_path / "whole", "--routes", 1, "--overwrite", "--seed", 1)[0] == 0
    )
    assert not (tmp_path / "whole/RouteScenario_2_rep0/route.json").exists()
    assert (
        "not of the same routes" in w4s_command("summarise", tmp_path / "resumed", "--against", tmp_path / "whole")[0]
    )
    assert w4s_command("report", tmp_path / "resumed", "--drive", tmp_path / "whole")[0] == 0
    page = (tmp_path / "resumed/report.html").read_text(encoding="utf-8")
    assert (page.count("<svg"), "expert" in page, "not a Bench2Drive result" in page) == (3, True, True)


def test_a_video_lasts_as_long_as_its_drive(tmp_path, monkeypatch):
    monkeypatch.setattr("world4scorer.closed_loop.referee.MAX_TICKS", 40)
    record = drive("expert", tmp_path, 1, video=True)["_checkpoint"]["records"][0]
    with av.open(str(tmp_path / record["save_name"] / "video.mp4")) as video:
        pictures = [frame.to_ndarray() for frame in video.decode(video=0)]
    assert (record["status"], len(pictures)) == ("Failed - TickRuntime", 20)
    assert (pictures[0] != pictures[-1]).mean() > 0.1


def test_a_visited_scene_gives_training_what_the_driver_saw():
    planner, seen = follower(), {}
    predict = planner.network.predict

    def spy(images, status):
        seen[world.car.ego.time_us] = status[0]
        return predict(images, status)

    planner.network.predict = spy
    with (episode := Episode("train", 0, 4)).world() as world:
        scenes = visit(episode, world, Pilot(world, planner, DriverOptions()))
    shared = [scene for scene in scenes if scene.ego.time_us in seen]
    assert len(shared) > 10
    assert "left" in {scene.command for scene in shared}
    for scene in shared:
        observation = w4s.observe(scene, route_point_m=7.0, images=False)
        np.testing.assert_allclose(observation.status(True), seen[scene.ego.time_us], atol=1e-4)


def test_waiting_behind_a_closed_lane_is_not_full_progress():
    with (episode := Episode("train", 0, 3)).world() as world:
        scenes = visit(episode, world, None)
    shortfalls = [1 - w4s.score(scene, scene.reference_plan("v2")).ep.item() for scene in scenes]
    assert max(shortfalls) > 0.3


def test_visited_states_train_a_routed_planner_from_a_route_blind_one(run, tmp_path):
    first = visit_towns("expert", tmp_path / "first", 1)
    with pytest.raises(w4s.InputError, match="another --seed"):
        visit_towns(run, tmp_path / "both", 1, earlier=first)
    both = visit_towns(run, tmp_path / "both", 1, 1, first)
    assert set(first) < set(both)
    assert np.mean([w4s.score(scene, scene.human_future()[None, :8]).score for scene in both.values()]) > 0.8

    settings = make_settings("tiny", "driving", steps=1, checks=1, learning_rate=0, muon_rate=0, encoder="conv")
    record = train(both, tmp_path / "routed", settings, threads=1, start=run)
    assert any(name.startswith("town0_train") for name in record["data"]["training_logs"])
    before, after = (w4s.Planner.load(folder).network for folder in (run, tmp_path / "routed"))
    assert after.ego_encoder.weight[:, :11].equal(before.ego_encoder.weight)
    assert not after.ego_encoder.weight[:, 11:].any()
    assert after.generator.queries.equal(before.generator.queries)
    with pytest.raises(w4s.InputError, match="does not fit"):
        train(both, tmp_path / "wider", make_settings("town", "driving", steps=1), start=run)
