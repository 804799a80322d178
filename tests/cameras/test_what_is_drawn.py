"""A drawn picture shows what is scored, and nothing of the route or the future."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from roads import car, road, straight, strip

import world4scorer as w4s
from world4scorer.cameras.photographs import are_photographs
from world4scorer.cameras.views import read_image
from world4scorer.evaluation.evaluate import evaluate
from world4scorer.planner.driver import _as_stored
from world4scorer.prepare.prepare import prepare
from world4scorer.prepare.sources import Options

SIZE = (320, 180)
SQUARE = {
    "drivable": [strip(-60, 60, -60, 60)],
    "markings": [[(-60, 2), (60, 2)]],
    "red_lights": [(strip(20, 30, -2, 2), True)],
    "tracks": [car("lead", 15, 4)],
}


def pictures(scene):
    return np.array(w4s.observe(scene, SIZE).images)


@given(st.floats(-1.5, 1.5), st.floats(50, 200), st.sampled_from(["corridor", "route lane", "other lane"]))
def test_own_scenes_that_differ_in_their_route_look_alike(turn_rad, length_m, lanes):
    line = [(-length_m, 0), (10, 0), (10 + length_m * np.cos(turn_rad), length_m * np.sin(turn_rad))]
    ours, other = strip(-50, 50, -2, 2), strip(-50, 50, 2, 6)
    given = {"route lane": {"route_lanes": [ours]}, "other lane": {"route_lanes": [other], "other_lanes": [ours]}}
    turning = road(**SQUARE, centerline=line, **given.get(lanes, {}))
    np.testing.assert_array_equal(pictures(turning), pictures(road(**SQUARE)))


def test_markings_are_drawn_and_not_scored():
    plain, marked = road(), road(markings=[[(-50, 0.5), (300, 0.5)]])
    assert (pictures(marked)[0].min(axis=-1) > 195).sum() > 100 > (pictures(plain)[0].min(axis=-1) > 195).sum()
    assert w4s.score(marked, straight(), "v1").score == w4s.score(plain, straight(), "v1").score


@pytest.mark.parametrize(("red", "channel"), [(True, 0), (False, 1)])
def test_a_light_that_is_scored_can_be_seen(red, channel):
    scene = road(red_lights=[(strip(20, 30, -2, 2), red)])
    assert w4s.score(scene, straight()).tlc == (not red)
    front = pictures(scene)[0]
    lamp = front[(front != pictures(road())[0]).any(axis=-1)]
    assert len(lamp) > 20
    assert np.median(lamp, axis=0)[channel] > 200 > 2 * np.median(lamp, axis=0)[1 - channel]


def test_logs_that_differ_in_their_route_and_future_look_alike(town, tmp_path):
    log = sorted(town.glob("navsim_logs/test/*.pkl"))[0]
    frames, seen = pickle.loads(log.read_bytes()), []
    now = next(k for k, frame in enumerate(frames) if frame["roadblock_ids"])
    changed = [*frames[:now], {**frames[now], "roadblock_ids": frames[now]["roadblock_ids"][:2]}]
    changed += [{**frames[0], "timestamp": frame["timestamp"], "token": frame["token"]} for frame in frames[now + 1 :]]
    for name, content in (("same", frames), ("changed", changed)):
        (tmp_path / name).mkdir()
        (tmp_path / name / log.name).write_bytes(pickle.dumps(content))
        store = prepare(tmp_path / name, tmp_path / f"{name}-scenes", Options(maps=town / "maps", draw_cameras=True))
        seen.append(store[frames[now]["token"]])
    assert len(seen[0].polygons("route")) != len(seen[1].polygons("route"))
    np.testing.assert_array_equal(*map(pictures, seen))


def test_a_metric_cache_is_never_drawn_since_it_has_only_the_routes_lights(mini, tmp_path):
    cache = next(mini.rglob("metric_cache.pkl"))
    scene = next(iter(prepare(cache.parents[3], tmp_path, Options(logs=[cache.parents[2].name])).values()))
    with pytest.raises(w4s.InputError, match="came from a metric cache"):
        w4s.observe(scene)
    assert w4s.observe(scene, images=False).ego == scene.ego


def test_python_and_the_command_plan_alike_on_drawn_cameras(run, town, tmp_path):
    logs = [log.stem for log in sorted(town.glob("navsim_logs/test/*.pkl"))[:2]]
    store = prepare(town, tmp_path / "scenes", Options(logs=logs, draw_cameras=True))
    evaluate([run], store, tmp_path / "out")
    pools, planner = np.load(tmp_path / "out/world4scorer/pools/candidates.npy"), w4s.Planner.load(run)
    chosen = np.load(tmp_path / "out/world4scorer/choices.npz")["epdms"]
    for scene, pool, index in zip(store.values(), pools, chosen):
        np.testing.assert_allclose(planner.plan(w4s.observe(scene)).poses, pool[index], atol=1e-4)


def test_drawings_that_the_caller_has_changed_are_not_drawn_again(run):
    planner, seen = w4s.Planner.load(run, rerank=False), w4s.observe(road())
    before = planner.plan(seen).candidates
    np.testing.assert_array_equal(planner.plan(pickle.loads(pickle.dumps(seen))).candidates, before)
    seen.images[0][:] = 0
    after = planner.plan(seen).candidates
    np.testing.assert_array_equal(after, planner.plan(replace(seen, images=list(seen.images))).candidates)
    assert (after != before).any()


def test_a_planner_that_knows_only_drawings_refuses_photographs(run, tmp_path, w4s_command):
    """The picture has a photograph's shading and grain."""
    shading = np.linspace((200, 210, 230), (40, 50, 40), 90)[:, None]
    photograph = (shading + np.random.default_rng(0).normal(0, 5, (90, 160, 3))).astype(np.uint8)
    seen = w4s.Observation([photograph] * 4, w4s.EgoState(5.0))
    with pytest.raises(w4s.InputError, match="trained on drawn cameras"):
        w4s.Planner.load(run).plan(seen)
    assert w4s.Planner.load(run, allow_photographs=True).plan(seen).poses.shape == (8, 3)
    assert w4s.Planner.load(run).plan(replace(seen, images=[0 * photograph] * 4)).poses.shape == (8, 3)

    Image.fromarray(photograph).save(tmp_path / "a.png")
    w4s.save_scenes([road(images=[tmp_path / "a.png"] * 4)], tmp_path / "scenes")
    assert "trained on drawn cameras" in w4s_command("evaluate", run, tmp_path / "scenes", "--out", tmp_path / "out")[0]


def test_drawings_stay_drawings_when_they_are_compressed(town_scenes):
    for scene in town_scenes.values():
        assert not are_photographs([_as_stored(image, 20) for image in w4s.observe(scene).images])


def test_real_frames_are_photographs(shared):
    paths = sorted(shared("real/openscene_sequences").rglob("*.jpg"))[::8]
    assert len(paths) > 5
    assert all(are_photographs([_as_stored(read_image(path), quality)]) for path in paths for quality in (0, 20))
