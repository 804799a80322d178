"""Cases in which a command once passed old results for new ones, or destroyed a user's file."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import spec_network
import torch
from PIL import Image

import world4scorer as w4s
from world4scorer.cameras.audit import pictures_digest
from world4scorer.formats.navsim_submission import TEAM_FIELDS
from world4scorer.jobs.arrays import key_of
from world4scorer.planner.run_files import weights_digest

EVALUATE = "evaluate run scenes --out out"


@pytest.fixture
def w4s_line(tmp_path, monkeypatch, w4s_command):
    """Runs a command among the stored samples of release 0.1, and gives its error or 0."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[1] / "stored/version-1", tmp_path / "work"))
    Path("team.json").write_text(json.dumps(dict.fromkeys(TEAM_FIELDS, "x")))
    return lambda line: w4s_command(*line.split())[0]


def results(folder="out"):
    return json.loads(Path(folder, "results.json").read_text())


def test_other_pictures_are_other_results_and_a_copy_of_them_is_not(w4s_line, town):
    prepare = f"prepare {town} test --split town_test --images"
    shutil.copytree(town / "sensor_blobs/test", "pictures", copy_function=shutil.copyfile)
    assert w4s_line(f"{prepare} {town}/sensor_blobs/test") == w4s_line("evaluate run test --out out") == 0
    assert w4s_line(f"{prepare} pictures") == w4s_line("evaluate run test --out out") == 0
    store = w4s.open_scenes("test")
    before, last = pictures_digest(store, list(store)), store[list(store)[-1]].image_paths()[-1]
    Image.new("RGB", (112, 64)).save(last)
    assert pictures_digest(store, list(store)) != before
    assert "made with other pictures" in w4s_line("evaluate run test --out out")
    assert "pictures have changed" in w4s_line("analyze out --only jacobians")


def test_a_report_shows_no_pictures_but_those_that_were_evaluated(w4s_line, town):
    shutil.copytree(town, "logs", ignore=shutil.ignore_patterns("trainval", "world4scorer.json"))
    assert w4s_line("prepare logs test") == w4s_line("evaluate run test --out out") == 0
    token, scene = next(iter(w4s.open_scenes("test").items()))
    shown = []
    for _ in range(2):
        assert w4s_line(f"report out --token {token}") == 0
        shown.append("data:image/jpeg" in Path("out/report.html").read_text(encoding="utf-8"))
        Image.new("RGB", (112, 64)).save(scene.image_paths()[0])
    assert shown == [True, False]


def test_one_changed_spot_of_a_large_picture_changes_the_digest(town, tmp_path, w4s_line):
    assert w4s_line(f"prepare {town} test --split town_test --images {tmp_path}/pictures") == 0
    store, rng = w4s.open_scenes("test"), np.random.default_rng(0)
    tokens, digests = list(store)[:1], set()
    (path := store[tokens[0]].image_paths()[0]).parent.mkdir(parents=True)
    picture = rng.integers(0, 255, (540, 960, 3), np.uint8)
    for row in range(100, 420, 16):
        picture[row : row + 8, 400:408] = 0
        Image.fromarray(picture).save(path)
        digests.add(pictures_digest(store, tokens))
    assert len(digests) == 20


def test_zeroed_pools_are_never_used(w4s_line):
    assert w4s_line(EVALUATE) == 0
    clean, pool = results(), Path("out/world4scorer/pools/candidates.npy")
    pool.write_bytes(pool.read_bytes()[:-512] + bytes(512))
    assert "pools is damaged" in w4s_line("report out")
    assert "pools is damaged" in w4s_line("analyze out --only pools")
    assert (w4s_line(EVALUATE), results()) == (0, clean)


def test_pools_record_their_precision(w4s_line, monkeypatch):
    from world4scorer.model.network import World4Scorer

    def half_unless_exact(network, exact=False, real=World4Scorer.for_inference):
        network.half_encoder = True
        return real(network, exact)

    monkeypatch.setattr(World4Scorer, "for_inference", half_unless_exact)
    monkeypatch.setattr("world4scorer.model.precision.half_type", lambda _: torch.bfloat16)
    assert (w4s_line(EVALUATE), results()["planners"]["world4scorer"]["precision"]) == (0, "bfloat16")
    halved = key_of(Path("out/world4scorer/pools"))
    assert "other precision" in w4s_line(f"{EVALUATE} --exact")
    assert w4s_line(f"{EVALUATE} --exact --overwrite") == 0
    assert results()["planners"]["world4scorer"]["precision"] == "float32"
    assert key_of(Path("out/world4scorer/pools")) != halved


def test_scores_are_never_shown_with_scenes_that_have_changed(w4s_line):
    assert w4s_line(EVALUATE) == 0
    w4s.save_scenes(list(w4s.open_scenes("scenes").values())[1:], "scenes", overwrite=True)
    for line in ("report out", "report evaluation", "analyze out"):
        assert "does not hold the scenes" in w4s_line(line)
    assert "made with other scenes" in w4s_line(EVALUATE)


def test_overwrite_leaves_nothing_of_the_former_run(w4s_line):
    assert w4s_line(f"{EVALUATE} --team team.json") == 0
    assert w4s_line("evaluate human scenes --out out --overwrite") == 0
    assert {path.name for path in Path("out").glob("[!.]*")} == {"results.json", *results()["planners"]}


@pytest.mark.parametrize("first", ["", "--team team.json"])
def test_a_users_submission_is_neither_replaced_nor_renamed(w4s_line, first):
    assert w4s_line(f"{EVALUATE} {first}") == 0
    Path("out/submission.pkl").write_text("mine")
    assert w4s_line(EVALUATE) == 0
    assert "Move it away first" in w4s_line(f"{EVALUATE} --team team.json --overwrite")
    assert w4s_line("evaluate human scenes --out out --overwrite") == 0
    assert Path("out/submission.pkl").read_text() == "mine"


@pytest.mark.parametrize(
    "line",
    [
        "evaluate run scenes --out run --overwrite",
        "evaluate run scenes --out scenes --overwrite",
        "drive run --out run --overwrite",
        "visit run run --overwrite",
        "analyze evaluation --out evaluation --overwrite",
        "export run weights.onnx",
        "submit evaluation/human/pdms.npz scenes --team team.json --out evaluation/human/pdms.npz",
        "submit evaluation/human/pdms.npz scenes --team team.json --out team.json",
        "submit evaluation/human/pdms.npz scenes --team team.json --out scenes/store.json",
    ],
)
def test_no_command_writes_over_its_input(w4s_line, line):
    Path("weights.onnx").symlink_to("run/planner.safetensors")
    assert "is read by this command" in w4s_line(line)


def test_a_folder_is_no_output_file_and_a_result_is_not_replaced_by_another_command(w4s_line):
    assert w4s_line(EVALUATE) == 0
    assert "is not a file" in w4s_line("submit out/human/pdms.npz scenes --team team.json --out .")
    assert "is among the results" in w4s_line("score out/human/pdms.npz scenes --out out/pdm_closed/epdms.csv")


def test_an_export_replaces_the_older_one_through_a_link_and_never_a_folder(w4s_line):
    seen = [w4s.observe(scene, (32, 32)) for scene in w4s.open_scenes("scenes").values()]
    Path("latest.onnx").symlink_to("planner.onnx")
    assert w4s_line("export spatial-run latest.onnx") == 0
    assert Path("latest.onnx").is_symlink()
    logits = w4s.Planner.load("planner.onnx").propose(seen).logits
    np.testing.assert_allclose(logits, np.load("spatial-run-logits.npy"), atol=1e-4)
    Path("folder.onnx").mkdir()
    assert "is not a file" in w4s_line("export run folder.onnx")


def test_an_import_is_known_by_its_checkpoint_and_spares_the_users_files(w4s_line):
    weights, line = spec_network.random_weights(patches=15), "import theirs.pth imported --set image_size=[70,42]"
    torch.save(weights, "theirs.pth")
    assert w4s_line(line) == w4s_line(line) == 0
    first = weights_digest(Path("imported"))
    Path("imported/notes.txt").write_text("mine")

    torch.save({**weights, "scene_embeds": 2 * weights["scene_embeds"]}, "theirs.pth")
    assert "other starting weights" in w4s_line(line)
    assert weights_digest(Path("imported")) == first
    assert w4s_line(f"{line} --overwrite") == w4s_line(line.replace("imported", "fresh")) == 0
    assert weights_digest(Path("imported")) == weights_digest(Path("fresh")) != first
    assert Path("imported/notes.txt").read_text() == "mine"


def test_a_report_through_a_link_reaches_its_target(w4s_line):
    Path("latest.html").symlink_to("page.html")
    assert w4s_line("report drive --out latest.html") == 0
    assert Path("latest.html").is_symlink()
    assert "RouteScenario_0" in Path("page.html").read_text(encoding="utf-8")


def test_ctrl_c_says_that_the_command_resumes(w4s_line, monkeypatch, capsys):
    from world4scorer.cli import main

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(SystemExit) as ended:
        patch.setattr("world4scorer.evaluation.evaluate.score_split", interrupt)
        patch.setattr("sys.argv", ["w4s", *EVALUATE.split()])
        main()
    assert ended.value.code == 130
    assert "Run the same command to resume" in capsys.readouterr().err
    monkeypatch.setattr("world4scorer.evaluation.pools._pool", interrupt)
    assert w4s_line(f"{EVALUATE} --overwrite") == 0


@pytest.mark.parametrize("finished", [True, False])
def test_an_evaluation_of_release_0_1_goes_on(w4s_line, finished):
    before = results("evaluation")["planners"]["world4scorer"]["pdms"]
    if finished:
        assert "made with other runs" in w4s_line("evaluate spatial-run scenes --out evaluation")
    else:
        Path("evaluation/results.json").unlink()
    assert w4s_line("evaluate run scenes --out evaluation") == 0
    assert results("evaluation")["planners"]["world4scorer"]["pdms"] == pytest.approx(before)
    assert w4s_line("analyze evaluation --only reassignment") == 0
    assert w4s_line("report evaluation") == 0


def test_a_drive_of_release_0_1_keeps_its_routes(w4s_line):
    route = Path("drive/RouteScenario_0_rep0/route.json")
    before = route.read_bytes()
    Path("drive/results.json").unlink()
    assert "town_version" in w4s_line("drive expert --out drive --routes 1")  # Its routes lay in the town's version 1.
    assert route.read_bytes() == before


def test_a_store_of_release_0_1_is_replaced_without_the_users_copy_of_it(w4s_line, town):
    copy = shutil.copytree(next(Path("scenes").glob("arrays-*")), Path("scenes/arrays-20260101"))
    assert "already holds other scenes" in w4s_line(f"prepare {town} scenes --split town_test")
    assert w4s_line(f"prepare {town} scenes --split town_test --overwrite") == 0
    assert set(Path("scenes").glob("arrays-*")) == {copy, Path("scenes", w4s.open_scenes("scenes").info["arrays"])}
