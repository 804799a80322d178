"""The analyses that query the network or train anew."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from roads import road, straight
from scipy.stats import mannwhitneyu
from torch.nn import functional

import world4scorer as w4s
from world4scorer.analysis import decoder, jacobians
from world4scorer.analysis.ablations import anchors, labels
from world4scorer.analysis.analyze import analyze
from world4scorer.analysis.geometry import separation
from world4scorer.analysis.pool import from_evaluation
from world4scorer.analysis.visualiser import likeness
from world4scorer.evaluation.evaluate import evaluate
from world4scorer.model.network import EncodedScene, World4Scorer
from world4scorer.objective.losses import future_loss, score_loss, shuffled
from world4scorer.planner.run_files import read_run
from world4scorer.settings import make_settings


@pytest.fixture(scope="module")
def evaluation(run, town_scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluation")
    evaluate([run], town_scenes, folder)
    return folder


def rows(found):
    return {row["label"]: row["value"] for row in found["rows"]}


def test_the_targets_auc_is_mann_and_whitneys():
    now = functional.normalize(torch.randn(30, 4, generator=torch.Generator().manual_seed(0))).double().numpy()
    later, logs = np.where(np.arange(30)[:, None] < 20, now, now[::-1]), np.arange(30) // 3
    own, _, beaten = separation(now, later, logs)
    others = (now @ later.T)[logs[:, None] != logs]
    assert own[:20] == pytest.approx(1)
    assert beaten.mean() == pytest.approx(mannwhitneyu(own, others).statistic / 30 / len(others))
    assert separation(np.eye(4), np.eye(4), np.arange(4))[1].tolist() == [0] * 4


def test_the_decoder_draws_what_only_its_vector_knows(monkeypatch):
    """The future is bright on the left or on the right, and the present never tells."""
    monkeypatch.setattr(decoder, "STEPS", 40)
    monkeypatch.setattr(decoder, "BATCH", 8)
    present, future, vectors = torch.full((2, 3, 48, 80), 0.5), torch.zeros(2, 3, 48, 80), torch.eye(2, 384)
    future[0, ..., :40] = future[1, ..., 40:] = 1
    fitted = decoder.fit(present, vectors, future, 0)
    right, wrong, none = (
        likeness(fitted.decode(present, *how), future, present[0]).mean()
        for how in ((vectors, 1), (vectors.flip(0), 1), (vectors, 0))
    )
    assert (right, wrong, none) == pytest.approx((1, -1, 0), abs=0.1)


def test_a_radius_shrinks_only_along_what_the_added_loss_sees():
    gaps, alone = np.eye(2), np.diag([4.0, 1.0])
    assert jacobians.radii(gaps, alone) / jacobians.EPSILON == pytest.approx([0.5, 1])
    assert jacobians.radii(gaps, alone + np.diag([0, 3])) / jacobians.EPSILON == pytest.approx([0.5, 0.5])


def test_the_matrices_are_the_losses_curvatures_at_a_perfect_fit():
    torch.manual_seed(0)
    settings = make_settings("tiny", encoder="none", width=8, hidden=8)
    network = World4Scorer(settings).double().eval().requires_grad_(False)
    shapes = ((1, 16, 8), (1, 11), (1, 5, 8, 3), (1, 1, 8, 3))
    tokens, status, *plans = (torch.randn(shape, dtype=torch.float64) for shape in shapes)
    outputs = jacobians.Outputs(network, EncodedScene(tokens, status), *plans)
    found, (logits, readout) = jacobians.linearise(outputs, settings.recipe), outputs(outputs.start)

    def outcome(theta):  # Every head is treated as progress is, so that its label may be soft.
        return score_loss(outputs(theta)[0][None], logits.sigmoid()[None], ["ep"] * 6)

    def future(theta):
        return future_loss(outputs(theta)[1][None], readout[None], torch.ones(1))

    for loss, matrix in ((outcome, found.outcome), (future, found.future)):
        np.testing.assert_allclose(torch.autograd.functional.hessian(loss, outputs.start), matrix, atol=1e-6)


def test_the_models_analyses_run_on_an_evaluation(evaluation, monkeypatch):
    monkeypatch.setattr(decoder, "STEPS", 20)
    monkeypatch.setattr(jacobians, "SCENES", 6)
    found = analyze(evaluation, ["model"], seeds=1)
    assert rows(found["geometry"])["The difference"] > 0
    assert rows(found["jacobians"])["Finite differences' largest relative error"] < 1e-2
    assert rows(found["jacobians"])["Comparisons that it tightens, %"] == 100
    assert "1 decoders" in found["visualiser"]["method"]
    assert all(Image.open(evaluation / f"analysis/{name}.png").width == 1300 for name in found)


def test_missing_future_images_and_changed_weights_are_named(run, tmp_path, w4s_command):
    Image.new("RGB", (112, 64)).save(image := tmp_path / "now.png")
    scenes = [road(token=name, images=[image] * 4, human=straight()) for name in "ab"]
    evaluate([shutil.copytree(run, tmp_path / "run")], w4s.save_scenes(scenes, tmp_path / "scenes"), tmp_path / "out")
    assert "--draw-cameras" in w4s_command("analyze", tmp_path / "out", "--only", "geometry")[0]
    assert "Pass --retrain" in w4s_command("analyze", tmp_path / "out", "--only", "anchors")[0]
    (tmp_path / "run/planner.safetensors").write_bytes(b"retrained")
    assert "has changed since" in w4s_command("analyze", tmp_path / "out", "--only", "jacobians")[0]


def test_shuffled_labels_keep_their_rows_and_lose_their_order():
    torch.manual_seed(0)
    given = torch.arange(3 * 64 * 6).view(3, 64, 6)
    assert shuffled(given).sort(dim=1).values.equal(given)
    assert (shuffled(given) == given).float().mean() < 0.1


def test_ablations_tabulate_known_scores(evaluation):
    class Known:
        seeds, steps = 3, None

        def judge(self, pool, names):
            noise = np.random.default_rng(0).normal(0, 20, (3, len(pool.tokens)))
            levels = {"full": 90, "no_anchor": 88, "present_anchor": 91, "no_bank": 90, "shuffled_bank": 80}
            columns = {name: noise + levels.get(name, 50) for name in names}
            kinds = [f"{pool}_{what}" for pool in ("generated", "hard") for what in ("pdms", "right", "pairs")]
            return {
                name: {kind: noise * 0 + 200 if "pairs" in kind else value for kind in kinds}
                for name, value in columns.items()
            }

    pool = from_evaluation(evaluation)
    leads = [(round(row.value), row.verdict) for row in anchors(pool, Known()).rows if row.claim]
    assert leads == [(2, "held"), (-1, "did not hold"), (3, "did not hold")]
    assert [round(row.value) for row in labels(pool, Known()).rows if row.claim] == [0, 10, 30, 0, 5, 15] * 2


def test_retraining_trains_each_setting_once_and_resumes(evaluation, town_scenes, w4s_command):
    command = ("analyze", evaluation, "--only", "retraining", "--retrain", "--training", town_scenes.path, "--steps", 2)
    assert w4s_command(*command, "--seeds", 1)[0] == 0
    runs = {path.name: path for path in (evaluation / "analysis/runs").glob("*/*")}
    recipes = {name: read_run(path)[0].recipe for name, path in runs.items()}
    assert (len(runs), recipes["present_anchor-0"].future_frames, recipes["shuffled_all-0"].shuffle) == (6, 0, "all")
    weights = {(path / "planner.safetensors").read_bytes() for path in runs.values()}
    assert len(weights) == 6

    stamps = [(path / "planner.safetensors").stat().st_mtime_ns for path in runs.values()]
    (evaluation / "analysis/labels.json").unlink()
    assert "hard pool" in w4s_command(*command, "--seeds", 1)[1]
    assert [(path / "planner.safetensors").stat().st_mtime_ns for path in runs.values()] == stamps
    own = evaluate([runs["full-0"]], town_scenes, evaluation / "full")["planners"]["world4scorer"]["pdms"]
    assert rows(analyze(evaluation, ["anchors"])["anchors"])["PDMS, +2 s frame"] == pytest.approx(own, abs=0.5)
