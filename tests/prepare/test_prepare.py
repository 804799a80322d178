import json
import pickle
import re
import shutil

import numpy as np
import pytest
import shapely
from roads import car, road, strip

import world4scorer as w4s
from world4scorer.formats.navsim_submission import TEAM_FIELDS, read_submission
from world4scorer.formats.pickles import load_pickle
from world4scorer.jobs.files import exclusive
from world4scorer.prepare import parts
from world4scorer.prepare.assemble import assemble
from world4scorer.prepare.prepare import prepare
from world4scorer.prepare.sources import Options
from world4scorer.scene.drive import Drive, Frame, Moment
from world4scorer.scene.map import ROADBLOCK
from world4scorer.scene.map_builder import Feature, build_map


@pytest.fixture
def dataset(mini, tmp_path):
    """Three logs of our own, beside the generated maps."""
    root = tmp_path / "données navsim"
    (root / "navsim_logs/test").mkdir(parents=True)
    (root / "maps").symlink_to(mini / "maps")
    for log in sorted(mini.glob("navsim_logs/test/*.pkl"))[:3]:
        shutil.copyfile(log, root / "navsim_logs/test" / log.name)
    return root


def logs_of(dataset):
    return sorted(dataset.glob("navsim_logs/test/*.pkl"))


def save(path, frames):
    class Plain(pickle.Pickler):
        def reducer_override(self, value):
            return np.asarray(value).__reduce__() if isinstance(value, np.ndarray) else NotImplemented

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        Plain(file).dump(frames)


def contents(store):
    return {path.name: path.read_bytes() for path in store.path.glob("arrays-*/*")}


def test_scenes_take_at_most_40_kb_beside_the_maps(official):
    scenes = official[0]
    files = [*scenes.path.glob("arrays-*/logs.*"), scenes.path / "store.json"]
    assert sum(path.stat().st_size for path in files) <= 40_000 * len(scenes)


def test_it_resumes_and_gives_the_same_store_on_any_number_of_cores(dataset, tmp_path, monkeypatch):
    whole, read, real = prepare(dataset, tmp_path / "whole", workers=2), [], parts.read_log

    def interrupted(path, split):
        read.append(path)
        if len(read) == 3:
            raise KeyboardInterrupt
        return real(path, split)

    monkeypatch.setattr(parts, "read_log", interrupted)
    with pytest.raises(KeyboardInterrupt):
        prepare(dataset, tmp_path / "resumed", workers=1)
    assert contents(prepare(dataset, tmp_path / "resumed", workers=1)) == contents(whole)
    prepare(dataset, tmp_path / "resumed", workers=1)
    assert read == [*logs_of(dataset), logs_of(dataset)[2]]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[: len(data) // 2], "cut off"),
        (lambda _: pickle.dumps(shutil.rmtree), "shutil.rmtree, which is not data"),
        (lambda _: pickle.dumps({}), "not an OpenScene log"),
        (lambda data: data.replace(b"ego_dynamic_state", b"ego_dynamic_stuff"), "lacks 'ego_dynamic_state'"),
    ],
)
def test_a_bad_log_is_named_and_the_earlier_store_stays_whole(dataset, tmp_path, w4s_command, damage, message):
    before, log = contents(prepare(dataset, tmp_path / "scenes")), logs_of(dataset)[-1]
    log.write_bytes(damage(log.read_bytes()))
    error, _ = w4s_command("prepare", dataset, tmp_path / "scenes", "--overwrite")
    assert log.name in error
    assert message in error
    assert contents(w4s.open_scenes(tmp_path / "scenes")) == before


def test_wrong_folders_and_missing_maps(dataset, tmp_path, w4s_command, mini, other_maps, monkeypatch):
    out = tmp_path / "scenes"
    assert "is not a folder" in w4s_command("prepare", tmp_path / "nowhere", out)[0]
    assert "holds no logs" in w4s_command("prepare", dataset / "maps", out)[0]
    assert "no split 'navtest'" in w4s_command("prepare", dataset, out, "--split", "navtest")[0]
    (dataset / "maps").unlink()
    assert "NUPLAN_MAPS_ROOT" in w4s_command("prepare", dataset, out)[0]
    (tmp_path / "empty").mkdir()
    shutil.copy(mini / "maps/nuplan-maps-v1.0.json", tmp_path / "empty")
    assert "map.gpkg is missing" in w4s_command("prepare", dataset, out, "--maps", tmp_path / "empty")[0]
    assert "not on the map" in w4s_command("prepare", dataset, out, "--maps", other_maps)[0]
    monkeypatch.setenv("NUPLAN_MAPS_ROOT", str(mini / "maps"))
    monkeypatch.setenv("OPENSCENE_DATA_ROOT", str(dataset))
    assert w4s_command("prepare", out)[0] == 0


def test_a_linked_folder_of_logs_belongs_to_the_data_set_that_holds_the_link(dataset, tmp_path):
    (dataset / "navsim_logs/test").symlink_to((dataset / "navsim_logs/test").rename(tmp_path / "download"))
    store = prepare(dataset / "navsim_logs/test", tmp_path / "scenes")
    assert store.logs[0].image_root == str(dataset / "sensor_blobs/test")


def test_other_work_is_not_overwritten_or_joined(dataset, tmp_path):
    prepare(dataset, tmp_path / "scenes")
    with pytest.raises(w4s.InputError, match="already holds other scenes"):
        prepare(dataset, tmp_path / "scenes", Options(draw_cameras=True))
    with exclusive(tmp_path / "busy"), pytest.raises(w4s.InputError, match="Another command is writing"):
        prepare(dataset, tmp_path / "busy")


def test_a_split_with_missing_scenes_fails_unless_partial(dataset, tmp_path):
    tokens = list(prepare(dataset, tmp_path / "all"))[:2]
    (tmp_path / "mine.yaml").write_text(f"frame_interval: 1\ntokens: {[*tokens, 'absent']}")
    with pytest.raises(w4s.InputError, match="lacks 1 scenes of the split mine, such as absent"):
        prepare(dataset, tmp_path / "some", Options(str(tmp_path / "mine.yaml")))
    store = prepare(dataset, tmp_path / "some", Options(str(tmp_path / "mine.yaml"), partial=True))
    assert (list(store), store.source["missing_scenes"]) == (tokens, 1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"centerline": [(0, 0), (0, 0)]}, "two centre-line points"),
        ({"pose": (0, np.nan, 0)}, "pose holds values that are not finite"),
        ({"drivable": []}, "drivable has no polygon"),
        ({"tracks": [car("a", 9, kind="lorry")]}, "choose from vehicle"),
        ({"tracks": [car("a", 9)._replace(poses=np.zeros((8, 3)))]}, r"track a has shape \(8, 3\)"),
        ({"tracks": [car("a", 9), car("a", 20)]}, "same name"),
        ({"human": np.zeros((4, 3))}, "give 8 to 10"),
        ({"centerline": [(0, 0), (1e160, 0)]}, "centerline holds values beyond"),
        ({"time_us": 1e160}, "time_us is"),
    ],
)
def test_bad_own_data(changes, message):
    with pytest.raises(w4s.InputError, match=message):
        road(**changes)


def test_what_would_take_a_kernel_out_of_bounds_is_refused():
    with pytest.raises(w4s.InputError, match="roadblock 7 has a hole outside it"):
        build_map([Feature(ROADBLOCK, 7, shapely.Polygon(strip(0, 10, 0, 10), [strip(2, 4, 90_000, 90_002)]))])
    frames = [Frame(k * 500_000, (0, 0, 0)) for k in range(-3, 11)]
    for given, message in ((frames[:6], "too few frames"), ([Frame(-(10**15), (0, 0, 0)), *frames[1:]], "not 1.5")):
        with pytest.raises(w4s.InputError, match=message):
            assemble(Drive("log", "", given, [Moment("token", 3, 3, 10, 10)]), None)


def test_a_large_job_begins_with_an_estimate_and_a_missing_image_folder_is_named(dataset, tmp_path, capsys):
    (tmp_path / "large.yaml").write_text(f"frame_interval: 1\ntokens: {list(range(103_288))}")
    with pytest.raises(w4s.InputError, match="has no scenes"):
        prepare(dataset, tmp_path / "scenes", Options(str(tmp_path / "large.yaml")))
    assert re.search(r"no folder .*sensor_blobs.*--images.*\nExpect roughly 2.6 GB and", capsys.readouterr().err)


def test_the_private_split_of_v1_has_ordinary_logs(dataset, tmp_path):
    frames = [{**frame, "anns": None} for frame in load_pickle(logs_of(dataset)[0])[:8]]
    save(dataset / "navsim_logs/private_test_e2e/log.pkl", frames)
    rules = {"num_history_frames": 4, "num_future_frames": 0, "frame_interval": 4, "has_route": False}
    (split := tmp_path / "v1.yaml").write_text(json.dumps({"data_split": "private_test_e2e", "scene_filter": rules}))
    assert list(prepare(dataset, tmp_path / "scenes", Options(str(split)))) == [frames[3]["token"], frames[7]["token"]]


def test_a_scene_with_a_broken_route_fails_the_run_or_is_counted(dataset, tmp_path):
    whole, log = prepare(dataset, tmp_path / "whole"), logs_of(dataset)[0]
    frames = load_pickle(log)
    frames[3]["roadblock_ids"], frames[4]["roadblock_ids"] = ["1"], ["None"]
    save(log, frames)
    with pytest.raises(w4s.InputError, match=f"Scene {frames[3]['token']} .* not on the map"):
        prepare(dataset, tmp_path / "some")
    store = prepare(dataset, tmp_path / "some", Options(partial=True))
    assert (set(whole) - set(store), store.source["missing_scenes"]) == ({frame["token"] for frame in frames[3:5]}, 1)


def test_the_private_split_can_be_submitted_but_not_scored(dataset, tmp_path, w4s_command):
    """Laid out as the devkit's private loader reads it: five-frame clips without annotations."""
    clips = [
        [{**frame, "anns": None, "scene_token": log.stem} for frame in load_pickle(log)[:5]] for log in logs_of(dataset)
    ]
    save(dataset / "navsim_logs/private_test_hard/all.pkl", [*clips[1], *clips[0][::-1]])
    save(second := dataset / "private/openscene_meta_datas/one.pkl", clips[2])
    tokens = [[frame["token"] for frame in clip[3:]] for clip in clips]
    rules = {
        "include_synthetic_scenes": True,
        "tokens": tokens[0] + tokens[1],
        "reactive_synthetic_initial_tokens": tokens[2],
    }
    (split := tmp_path / "private.yaml").write_text(
        json.dumps({"data_split": "private_test_hard", "scene_filter": rules})
    )
    store = prepare(dataset, tmp_path / "scenes", Options(str(split)))
    with pytest.raises(w4s.InputError, match="no annotations"):
        w4s.score(store[tokens[0][0]], np.zeros((8, 3)))

    (team := tmp_path / "team.json").write_text(json.dumps(dict.fromkeys(TEAM_FIELDS, "x")))
    assert w4s_command("evaluate", "constant_velocity", store.path, "--out", tmp_path / "out", "--team", team)[0] == 0
    assert "is complete" in w4s_command("check", tmp_path / "out/submission.pkl", store.path)[1]
    stages = read_submission(tmp_path / "out/submission.pkl").predictions
    assert [list(stage[0]) for stage in stages.values()] == [tokens[0] + tokens[1], tokens[2]]

    second.unlink()
    with pytest.raises(w4s.InputError, match="lacks 2 scenes"):
        prepare(dataset, tmp_path / "less", Options(str(split)))
    prepare(dataset, tmp_path / "less", Options(str(split), partial=True))
    assert "needs every scene" in w4s_command("check", tmp_path / "out/submission.pkl", tmp_path / "less")[0]
