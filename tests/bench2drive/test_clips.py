"""Clips written as Bench2Drive's collector and map generator write them, in CARLA's left-handed axes.

The car drives along +y at x = 100, stops for a junction at y = 60, and turns towards +x, which is its left.
"""

import gzip
import json
import math
import pickle
import shutil

import numpy as np
import pytest
from PIL import Image
from roads import straight, swerve

import world4scorer as w4s
from world4scorer.cameras.rig import project
from world4scorer.formats.carla import LINCOLN
from world4scorer.planner.run_files import read_run, weights_digest
from world4scorer.prepare.prepare import prepare
from world4scorer.prepare.sources import Options

NAME, Z = "ParkedObstacle_Town12_Route7_Weather3", 360.0
COLOURS = {"rgb_front": 40, "rgb_back": 100, "rgb_front_left": 160, "rgb_front_right": 220}


def on_route(arc_m, right_m=0.0):
    """x, y and yaw in degrees."""
    turn = np.clip((arc_m - 60) / 10, 0, math.pi / 2)
    x, y = 110 - 10 * math.cos(turn) + max(arc_m - 60 - 5 * math.pi, 0), min(arc_m, 60) + 10 * math.sin(turn)
    return x - right_m * math.cos(turn), y + right_m * math.sin(turn), 90 - math.degrees(turn)


def lane(first_m, last_m, right_m=0.0, junction=False, z=Z):
    def points(offset_m, *flag):
        poses = [on_route(arc_m, offset_m) for arc_m in np.linspace(first_m, last_m, int(abs(last_m - first_m) * 20))]
        return [((x, y, z), (0.0, 0.0, yaw), *flag) for x, y, yaw in poses]

    marks = [{"Points": points(right_m + side), "Type": "Broken", "Color": "White", "Topology": []} for side in (-2, 2)]
    return [*marks, {"Points": points(right_m, junction), "Type": "Center", "Color": "White", "Topology": [(2, -1)]}]


def box(kind, name, x, y, yaw=90.0, extent=(2.4, 0.9, 0.75), z=Z, **more):
    cos, sin = math.cos(math.radians(yaw)), math.sin(math.radians(yaw))
    inverse = {"world2vehicle": [[cos, sin, 0, 0], [-sin, cos, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]}
    place = {"location": [x, y, z], "center": [x, y, z + 0.7], "rotation": [0, 0, yaw], "extent": extent}
    return {"class": kind, "id": name, "type_id": kind, **place, **(inverse if kind == "vehicle" else {}), **more}


def trigger(x, y, yaw=0.0, half_length_m=3.0, z=Z, flagged=False):
    volume = {"location": [x, y, z + 1], "rotation": [0, 0, yaw], "extent": [half_length_m, 0.5, 1.0]}
    return {"affects_ego": flagged, **{f"trigger_volume_{name}": value for name, value in volume.items()}}


def write_clip(folder, halt, first_frame=0):
    """The ego's own light is never flagged, and its volume is centred between the two lanes. The others stay red."""
    rng, times_s = np.random.default_rng(0), np.arange(200) / 10
    speeds = np.interp(times_s, [0, 4, 8, 10, 13], [8, 8, 0, 0, 6])
    drive = list(zip(times_s, 5 + np.cumsum(speeds) / 10, speeds))
    for number, (time_s, arc_m, speed) in enumerate(drive[first_frame:]):
        (x, y, yaw), near = on_route(arc_m), on_route(math.ceil(arc_m) + 4)
        volume = trigger(98, 55 if halt == "sign" else 50)
        boxes = [
            box("ego_vehicle", "1", x + 1.4 * math.cos(math.radians(yaw)), y + 1.4 * math.sin(math.radians(yaw)), yaw),
            {**box("vehicle", "2", 96, 25, state="static", speed=0.0), "rotation": [0, 0, 0], "location": [0, 0, 0]},
            box("vehicle", "3", 100, 30, z=Z - 200, state="dynamic", speed=0.0),
            box("walker", "4", 90, 10 + time_s, extent=(0.2, 0.2, 0.9), speed=0.0),
            box("traffic_sign", "5", 104, 45, extent=(0.3, 0.3, 0.4), type_id="static.prop.constructioncone"),
            box("traffic_sign", "6", 100, 20, extent=(1, 1, 0.01), type_id="static.prop.dirtdebris01"),
            box("traffic_light", "oncoming", 110, 0, state=0, **trigger(104, 40, half_length_m=3.5)),
            box("traffic_light", "next lane", 90, 70, state=0, **trigger(96, 55, half_length_m=2.0, flagged=True)),
            box("traffic_light", "cross street", 80, 60, state=0, **trigger(90, 66, 90)),
            box("traffic_light", "bridge", 90, 40, z=Z + 9, state=0, **trigger(100, 40, z=Z + 9)),
            box("traffic_light", "7", 95, 70, state=0 if time_s < 10 else 2, **volume)
            if halt == "light"
            else box("traffic_sign", "7", 95, 58, type_id="traffic.stop", **volume),
        ]
        annotation = {
            **{"x": x + rng.normal(0, 0.56), "y": y + rng.normal(0, 0.56), "theta": math.nan, "speed": speed},
            **{"x_command_near": near[0], "y_command_near": near[1], "command_near": 1 if 56 < arc_m < 71 else 4},
            **{"x_command_far": 200.0, "y_command_far": 70.0, "command_far": 4, "bounding_boxes": boxes},
            "acceleration": [np.gradient(speeds, 0.1)[first_frame + number], -(speed**2) / 10 * (60 < arc_m < 75), 9.8],
        }
        (folder / "anno").mkdir(parents=True, exist_ok=True)
        (folder / f"anno/{number:05d}.json.gz").write_bytes(gzip.compress(json.dumps(annotation).encode()))
        for camera, grey in COLOURS.items() if number % 5 == 0 else ():
            (folder / "camera" / camera).mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (160, 90), (grey,) * 3).save(folder / f"camera/{camera}/{number:05d}.jpg", quality=20)


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    root = tmp_path_factory.mktemp("bench2drive")
    write_clip(root / "v1" / NAME, "light")
    write_clip(root / "v1/VanillaNonSignalizedTurnEncounterStopsign_Town12_Route8_Weather3", "sign")
    signal = [{"Points": [[98, 60, Z], [102, 60, Z]], "Type": "TrafficLight", "ParentActor_Location": [95, 70, Z]}]
    roads = {
        1: {-1: lane(-40, 60), -2: lane(-40, 60, 4), 1: lane(60, -40, -4), "Trigger_Volumes": signal},
        2: {-1: lane(60, 75.7, junction=True), -2: lane(60, 75.7, 4, junction=True)},
        3: {-1: lane(75.7, 200), -2: lane(75.7, 200, 4)},
        4: {-1: lane(0, 50, -12, z=Z + 9)},
    }
    (root / "maps").mkdir()
    np.savez_compressed(root / "maps/Town12_HD_map.npz", arr=np.array(list(roads.items()), dtype=object))
    return root


@pytest.fixture(scope="module")
def scenes(clips, tmp_path_factory):
    return prepare(clips, tmp_path_factory.mktemp("clip_scenes"))


def test_a_clip_is_read_in_our_frames_without_its_noise(scenes):
    assert (len(scenes), scenes.source["kind"], scenes.info["validation_logs"]) == (60, "Bench2Drive clips", [NAME])
    start, turning = scenes[f"{NAME}_00000"], scenes[f"{NAME}_00130"]
    np.testing.assert_allclose(start.pose, (100, -5.8, -math.pi / 2), atol=1e-9)
    np.testing.assert_allclose(start.human_future()[:7], straight(8)[:7], atol=1e-9)
    assert (start.vehicle, start.ego.vx_mps, scenes[f"{NAME}_00050"].ego.ax_mps2) == (LINCOLN, 8, pytest.approx(-2))
    assert turning.ego.ay_mps2 == pytest.approx(3.6)
    assert turning.human_future()[7, 1] > 10
    assert [scenes[f"{NAME}_{k:05d}"].command for k in (0, 40, 140)] == ["straight", "left", "left"]

    seen = w4s.observe(start, route_point_m=20)
    assert seen.route_point_m == pytest.approx((20, 0), abs=1e-6)
    assert [image.mean() for image in seen.images] == pytest.approx(list(COLOURS.values()), abs=4)
    assert project(start.log.cameras[2], np.array([1.67 + 5.736, 0.55 + 8.192, 1.6])) == pytest.approx(0.5, abs=1e-3)
    parked, walker, cone = start.boxes()
    assert (*parked["pose"], parked["length_m"]) == pytest.approx((96, -25, -math.pi / 2, 4.8))
    assert (*walker["velocity_mps"], walker["kind"], cone["kind"]) == pytest.approx((0, -1, 1, 3))


def test_labels_know_what_the_benchmark_penalises(scenes):
    start = scenes[f"{NAME}_00000"]
    found = w4s.score(start, [straight(8), swerve(-4, 8), swerve(4, 8), swerve(12, 8, 3.5)], "v2")
    assert (found.nc.tolist(), found.dac.tolist(), found.ddc[[0, 2]].tolist()) == ([1, 0, 1, 1], [1, 1, 1, 0], [1, 0])
    assert w4s.score(scenes[f"{NAME}_00020"], [swerve(4, 8)]).nc == 0.5  # The cone.
    for clip in {entry.name for entry in scenes.logs}:
        before, after = scenes[f"{clip}_00030"], scenes[f"{clip}_00105"]
        assert w4s.score(before, [straight(8), before.human_future()[:8]]).tlc.tolist() == [0, 1]
        assert w4s.score(after, [straight(1, 1)]).tlc == 1
    recorded = [w4s.score(scene, scene.human_future()[None, :8], "v1") for scene in scenes.values()]
    assert all(found.nc * found.dac * found.ddc == 1 for found in recorded)


def test_running_a_red_light_never_scores_above_waiting(scenes):
    waiting = scenes[f"{NAME}_00080"]
    assert len(waiting.lights()) == 1
    found = w4s.score(waiting, [straight(0, 4.0), straight(0)])
    assert found.tlc.tolist() == [0, 1]
    assert found.score[0] == 0 < found.score[1]


def test_a_clip_may_begin_past_its_lights_trigger_volume(clips, tmp_path):
    write_clip(tmp_path / "data" / NAME, "light", first_frame=80)
    first = prepare(tmp_path / "data", tmp_path / "scenes", Options(maps=clips / "maps"))[f"{NAME}_00000"]
    assert w4s.score(first, [straight(0, 4.0), straight(0)]).tlc.tolist() == [0, 1]


def test_the_ego_box_is_where_the_car_is(scenes):
    """It stands with its rear axle at y = 53.4, so its bumper is 2.75 m short of the stop line."""
    waiting = scenes[f"{NAME}_00080"]
    assert w4s.score(waiting, [straight(0, 1.2), straight(0, 4.0)]).tlc.tolist() == [1, 0]


def test_the_preset_trains_in_two_stages(scenes, tmp_path, w4s_command):
    small = ("encoder=conv", "teacher=thumbnail", "image_size=[48,32]", "width=16", "hidden=16", "batch=4", "checks=1")
    changes = [word for change in small for word in ("--set", change)]
    command, stamps = ("train", scenes.path, tmp_path, "--preset", "bench2drive", "--steps", 2, *changes), set()
    for _ in range(2):  # A requeued job repeats its command, and must not lose the first stage.
        assert w4s_command(*command, "--overwrite")[0] == 0
        stamps.add((tmp_path / "route-blind/planner.safetensors").stat().st_mtime_ns)
    assert len(stamps) == 1
    (first, _), (second, record) = read_run(tmp_path / "route-blind"), read_run(tmp_path)
    assert (first.recipe.route_point_m, second.recipe.route_point_m, record["finished"]) == (0, 20, True)
    assert record["data"]["first_stage"] == weights_digest(tmp_path / "route-blind")


class Hostile:
    def __reduce__(self):
        return print, ("ran",)


def test_faulty_downloads_are_named(clips, tmp_path, w4s_command):
    shutil.copytree(clips / "v1" / NAME, tmp_path / "data" / NAME)

    def message(*options):
        return w4s_command("prepare", tmp_path / "data", tmp_path / "out", *options)[0]

    assert "Town12_HD_map.npz. Name the folder" in message()
    np.savez(tmp_path / "Town12_HD_map.npz", arr=np.array([Hostile()], dtype=object))
    assert "was not run" in message("--maps", tmp_path)
    (tmp_path / "Town12_HD_map.npz").write_bytes(pickle.dumps(1))
    assert "Cannot read" in message("--maps", tmp_path)
    (path := tmp_path / "data" / NAME / "anno/00015.json.gz").write_bytes(gzip.compress(b'{"x": 1}'))
    assert "00015.json.gz is not a Bench2Drive annotation" in message("--maps", clips / "maps")
    path.unlink()
    assert "00015.json.gz" in message("--maps", clips / "maps")
    shutil.copytree(clips / "v1" / NAME, tmp_path / "data/Accident_Town12_Route1_Weather0")
    printed = w4s_command("prepare", tmp_path / "data", tmp_path / "out", "--maps", clips / "maps", "--partial")[1]
    assert "30 scenes" in printed
    assert "1 logs are missing" in printed


@pytest.mark.parametrize("damage", ["missing", "changed inside"])
def test_a_town_without_a_usable_map_is_refused_at_the_start_or_skipped(clips, tmp_path, w4s_command, damage):
    for name in (NAME, "Accident_Town13_Route1_Weather0"):
        shutil.copytree(clips / "v1" / NAME, tmp_path / "data" / name)
    maps = shutil.copytree(clips / "maps", tmp_path / "data/maps")
    if damage != "missing":
        content = bytearray((maps / "Town12_HD_map.npz").read_bytes())
        content[-500] ^= 1
        (maps / "Town13_HD_map.npz").write_bytes(content)
    arguments = ("prepare", tmp_path / "data", tmp_path / "out")
    assert "--partial to go on without the clips of Town13" in w4s_command(*arguments)[0]
    assert not list(tmp_path.glob("out/.parts-*/*.log"))
    printed = w4s_command(*arguments, "--partial")[1]
    assert "30 scenes" in printed
    assert "1 logs are missing" in printed


def test_clips_are_never_drawn(clips, tmp_path, w4s_command):
    assert "would show the way" in w4s_command("prepare", clips, tmp_path, "--draw-cameras")[0]
