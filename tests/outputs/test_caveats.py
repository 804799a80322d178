"""A caveat is saved with its result, and shown by everything that reads it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from roads import road, straight

import world4scorer as w4s
from world4scorer.formats.navsim_submission import TEAM_FIELDS

SEEN = "SEEN IN TRAINING: the planner trained or validated on the logs of 4 scenes"
UNFINISHED = "UNFINISHED: the planner has not finished training"


@pytest.fixture
def printed(tmp_path, monkeypatch, w4s_command):
    """Runs a command among the stored samples of release 0.1, and gives what it printed. It must succeed."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[1] / "stored/version-1", tmp_path / "work"))
    Path("team.json").write_text(json.dumps(dict.fromkeys(TEAM_FIELDS, "x")))

    def call(line):
        error, text = w4s_command(*line.split())
        assert error == 0
        return text

    return call


@pytest.fixture
def page(printed):
    return lambda folder: Path(printed(f"report {folder}").strip()).read_text(encoding="utf-8")


@pytest.fixture
def unfinished(printed):
    """The folder `early` holds a run that has not ended."""
    index = shutil.copytree("run", Path("early")) / "run.json"
    index.write_text(json.dumps({**saved(index), "finished": False}))


def saved(path):
    return json.loads(Path(path).read_text())


def test_each_planner_of_an_evaluation_has_its_own(printed, page, unfinished):
    for shown in (printed("evaluate human scenes --also early --out out"), page("out")):
        assert f"world4scorer: {SEEN}" in shown
        assert f"world4scorer: {UNFINISHED}" in shown
        assert shown.count("UNFINISHED") == 1
    assert saved("out/world4scorer/epdms.summary.json")["caveats"] == {"seen_in_training": 4, "unfinished": True}
    assert saved("out/human/epdms.summary.json")["caveats"] == {}
    assert UNFINISHED in printed("compare out/human/pdms.csv out/world4scorer/pdms.csv")
    assert UNFINISHED in printed("analyze out --only reassignment")
    assert saved("out/analysis/reassignment.json")["caveats"]["unfinished"]


def test_they_follow_the_plans_into_scores_and_submissions(printed, unfinished):
    printed("evaluate early scenes --out out --team team.json")
    assert UNFINISHED in printed("check out/submission.pkl scenes --as-given")
    assert UNFINISHED in printed("score out/world4scorer/pdms.npz scenes --as-given")
    assert SEEN in printed("submit out/world4scorer/pdms.npz scenes --team team.json --as-given")
    with np.load("out/world4scorer/pdms.npz") as plans:
        assert plans.files == ["tokens", "poses"]


def test_release_0_1s_results_show_theirs(printed, page):
    index = Path("evaluation/results.json")
    index.write_text(json.dumps({**saved(index), "left_out": 3}))
    for shown in (page("evaluation"), printed("analyze evaluation --only reassignment")):
        assert SEEN in shown
        assert "PARTIAL: 3 scenes" in shown


def test_an_unfinished_run_drives_as_one_even_when_it_is_exported(printed, page, unfinished):
    assert UNFINISHED in printed("drive early --out out --routes 1 --workers 1")
    assert UNFINISHED in page("out")
    assert UNFINISHED in printed("summarise out/results.json")
    assert UNFINISHED not in page("drive")
    printed("export early early.onnx")
    assert w4s.Planner.load("early.onnx").caveats.unfinished
    assert not w4s.Planner.load("planner.onnx").caveats.unfinished


def test_scenes_without_neighbours_have_no_extended_comfort(printed, page):
    w4s.save_scenes([road(human=straight())], "alone")
    for shown in (printed("evaluate human alone --out out"), page("out")):
        assert shown.count("NO EXTENDED COMFORT") == 1


@pytest.mark.parametrize("photographed", ["a", "b", ""])
def test_photographs_must_be_allowed_each_time_and_are_then_said(printed, page, w4s_command, photographed):
    shading = np.linspace((200, 210, 230), (40, 50, 40), 90)[:, None]
    photograph = (shading + np.random.default_rng(0).normal(0, 5, (90, 160, 3))).astype(np.uint8)
    for name in "ab":
        Image.fromarray(photograph * (name == photographed)).save(f"{name}.png")
    scenes = [road(token=name, log_name=name, images=[Path(f"{name}.png").absolute()] * 4) for name in "ab"]
    w4s.save_scenes(scenes, "own")
    command = "evaluate run own --out out"
    for _ in range(2):
        assert ("--allow-photographs" in str(w4s_command(*command.split())[0])) == bool(photographed)
        for shown in (printed(f"{command} --allow-photographs"), page("out")):
            assert ("world4scorer: PHOTOGRAPHS" in shown) == bool(photographed)


def test_a_log_of_a_split_is_a_subset_and_makes_no_submission(printed, page, w4s_command, mini):
    logs = sorted(path.stem for path in mini.glob("navsim_logs/*/*.pkl"))[:2]
    Path("two.yaml").write_text(json.dumps({"log_names": logs, "frame_interval": 1}))
    assert "SUBSET" not in printed(f"prepare {mini} alone --log {logs[0]} --workers 1")
    assert "SUBSET" not in printed(f"prepare {mini} both --split two.yaml --log {logs[0]} --log {logs[1]} --workers 1")
    assert "SUBSET" in printed(f"prepare {mini} one --split two.yaml --log {logs[0]} --draw-cameras --workers 1")
    for shown in (printed("evaluate human one --out out"), page("out"), printed("score out/human/pdms.npz one")):
        assert shown.count("SUBSET") == 1
    assert "needs every scene" in w4s_command("evaluate", "run", "one", "--out", "new", "--team", "team.json")[0]
    assert not Path("new").exists()

    index = saved("one/store.json")
    del index["source"]["subset"]  # As release 0.1 saved it.
    Path("one/store.json").write_text(json.dumps(index))
    assert "SUBSET" in printed(f"prepare {mini} one --split two.yaml --log {logs[0]} --draw-cameras --workers 1")


def test_a_list_of_tokens_says_whether_a_log_is_the_whole_split(printed, mini, prepared):
    scenes = list(prepared("generated").values())
    for name, listed, subset in (("near", scenes[:2], False), ("apart", [scenes[0], scenes[-1]], True)):
        Path(f"{name}.yaml").write_text(json.dumps({"tokens": [scene.token for scene in listed], "frame_interval": 1}))
        shown = printed(f"prepare {mini} {name} --split {name}.yaml --log {scenes[0].log_name} --workers 1")
        assert ("SUBSET" in shown) == subset


def test_listed_tokens_that_the_interval_skips_are_explained(w4s_command, mini, cases, prepared, tmp_path):
    skipped = tmp_path / "skipped.yaml"
    skipped.write_text(json.dumps({"tokens": [list(prepared("generated"))[1]]}))
    for split, problem in ((cases / "splits/tokens_only.yaml", "lacks 1 scenes"), (skipped, "has no scenes")):
        error = w4s_command("prepare", mini, tmp_path / split.stem, "--split", split, "--workers", 1)[0]
        assert problem in error
        assert "frame_interval is 14" in error


@pytest.mark.parametrize("metric", ["v1", "v2"])
def test_a_cache_imported_with_its_split_is_whole_and_submits(printed, mini, metric):
    cache = mini / "metric_cache" / metric
    tokens = [path.parent.name for path in cache.rglob("metric_cache.pkl")]
    Path("listed.yaml").write_text(json.dumps({"tokens": tokens, "frame_interval": 1}))
    printed(f"prepare {cache} cached --split listed.yaml --workers 1")
    printed("evaluate pdm_closed cached --out out --team team.json")
    assert saved("out/results.json")["caveats"] == {}
    assert f"complete for these {len(tokens)} scenes" in printed("check out/submission.pkl cached")


def test_what_gave_no_scene_is_counted_beside_results(printed, page):
    index = Path("scenes/store.json")
    source = {**saved(index)["source"], "logs_without_scenes": 2, "second_stage_left_out": 7}
    index.write_text(json.dumps({**saved(index), "source": source}))
    for shown in (printed("evaluate human scenes --out out"), page("out")):
        assert "2 logs gave no scene" in shown
        assert "7 second-stage scenes are left out" in shown


def test_two_stages_are_shown_apart(printed, page, two_stage):
    text = printed(f"evaluate run {two_stage.path} --out out")
    results, shown = saved("out/results.json"), page("out")
    summary = results["planners"]["constant_velocity"]["details"]["epdms"]
    for stage in ("one", "two"):
        assert f"world4scorer, stage {stage}" in text
        table = shown.split(f"EPDMS, stage {stage}")[1].split("</table>")[0]
        cells = [f'<td class="number">{mean:.1f}</td>' for mean in summary[f"stage_{stage}_sub_scores"].values()]
        assert "<th>constant_velocity</th>" + "".join(cells) in table

    for entry in results["planners"].values():  # As release 0.1 saved them.
        for summary in entry["details"].values():
            summary.pop("stage_one_sub_scores", None)
            summary.pop("stage_two_sub_scores", None)
    Path("out/results.json").write_text(json.dumps(results))
    assert "EPDMS, stage" not in page("out")
