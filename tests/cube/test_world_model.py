import json
import re
from dataclasses import replace

import numpy as np
import pytest
import spec_lewm
import torch
from scipy.integrate import quad

from world4scorer.cube import fitting
from world4scorer.cube.heads import Groups, RankingHead, TrackingHead
from world4scorer.cube.lewm import LeWM, sigreg
from world4scorer.cube.search import Search, cost
from world4scorer.cube.settings import PRESETS, cube_settings
from world4scorer.cube.statistics import summary
from world4scorer.errors import InputError

pytest.importorskip("ogbench", reason="needs the extra `cube`")
from world4scorer.cube.released import import_world_model, with_sizes

CPU = replace(PRESETS["cpu"], samples=40, elites=8, iterations=4)


@pytest.fixture(scope="module")
def weights():
    return spec_lewm.random_weights()


def imported(folder, weights, config=spec_lewm.CONFIG):
    torch.save(weights, folder / "weights.pt")
    (folder / "config.json").write_text(json.dumps(config))
    return import_world_model(folder, with_sizes(PRESETS["paper"], folder)).eval().requires_grad_(False)


def woken(settings):
    """A new model's gates are zero, which would leave the actions out."""
    torch.manual_seed(0)
    model = LeWM(settings).eval().requires_grad_(False)
    for block in model.blocks:
        block.modulation.weight.normal_(std=1.0)
    return model


def test_the_sizes_are_the_papers():
    assert sum(parameter.numel() for parameter in LeWM(PRESETS["paper"]).parameters()) == 18_034_628
    assert RankingHead(192).layers[1].in_features == 819


def test_an_imported_checkpoint_computes_what_its_description_says(weights, tmp_path):
    assert len(weights) == 303
    model, pictures, plans = (
        imported(tmp_path, weights),
        torch.randint(256, (3, 28, 28, 3), dtype=torch.uint8),
        torch.randn(3, 5, 25),
    )
    start, close = spec_lewm.encode(weights, pictures), {"atol": 2e-4, "rtol": 1e-3}
    torch.testing.assert_close(model.encode(pictures), start, **close)
    path = spec_lewm.roll_out(weights, start, plans)
    torch.testing.assert_close(model.for_planning(torch.float32).roll_out(start, plans), path, **close)
    torch.testing.assert_close(
        model(path[:, :3], plans[:, :3]), spec_lewm.predict(weights, path[:, :3], plans[:, :3]), **close
    )


def test_the_names_of_transformers_5_give_the_same_model(weights, tmp_path):
    renames = {
        r"encoder\.layer\.": "layers.",
        r"attention\.attention\.(.)\w+": r"attention.\1_proj",
        r"attention\.output\.dense": "attention.o_proj",
        r"intermediate\.dense": "mlp.fc1",
        r"output\.dense": "mlp.fc2",
    }
    newer = weights
    for pattern, replacement in renames.items():
        newer = {re.sub(pattern, replacement, name): tensor for name, tensor in newer.items()}
    assert "encoder.layers.3.attention.k_proj.bias" in newer
    torch.testing.assert_close(imported(tmp_path, newer).state_dict(), imported(tmp_path, weights).state_dict())


KEY = "encoder.encoder.layer.2.attention.attention.key.weight"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({KEY: None}, r"lacks encoder.vit.blocks.2.attn.qkv.weight"),
        ({"extra.weight": torch.ones(1)}, "unknown extra.weight"),
        ({"predictor.pos_embedding": torch.ones(1, 4, 192)}, r"predictor.pos_embedding as \(1, 4, 192\)"),
        ({"pred_proj.net.3.bias": torch.full((192,), torch.nan)}, "not finite"),
        ({"hook": print}, "not a readable torch checkpoint"),
    ],
)
def test_the_import_is_strict(weights, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        imported(tmp_path, {name: tensor for name, tensor in {**weights, **change}.items() if tensor is not None})


def test_a_config_without_sizes_is_named(tmp_path):
    with pytest.raises(InputError, match=r"config\.json does not give"):
        imported(tmp_path, {}, {"encoder": {}})


@pytest.mark.parametrize("context", [1, 2])
def test_the_folded_rollout_is_training_s_prediction_repeated(context):
    model, plans = woken(replace(CPU, context=context)), torch.randn(4, 5, 25)
    path = torch.randn(4, 1, 32)
    for step in range(5):
        path = torch.cat([path, model(path[:, -context:], plans[:, : step + 1][:, -context:])[:, -1:]], dim=1)
    torch.testing.assert_close(
        model.for_planning(torch.float32).roll_out(path[:, 0], plans), path[:, 1:], atol=1e-4, rtol=1e-3
    )


def test_sigreg_is_the_integral_and_is_small_only_for_a_standard_normal():
    collapsed = 2 * 64 * quad(lambda t: (1 - np.exp(-t * t / 2)) ** 2 * np.exp(-t * t / 2), 0, 3)[0]
    assert sigreg(torch.zeros(64, 2, 8), 16) == pytest.approx(collapsed, rel=1e-3)
    normal = torch.randn(512, 2, 8, generator=torch.Generator().manual_seed(0))
    assert 10 * sigreg(normal, 64) < min(sigreg(2 * normal, 64), sigreg(normal + 1, 64))


@pytest.mark.parametrize("head", [RankingHead, TrackingHead])
def test_a_weight_of_zero_gives_exactly_the_baselines_plan(head):
    baseline, latents = Search(woken(CPU), CPU), torch.randn(2, 32)
    plan, mixed = baseline.plan(latents, 5)[0], replace(baseline, head=head(32).eval())
    assert torch.equal(mixed.plan(latents, 5)[0], plan)
    assert not torch.equal(replace(mixed, weight=1.0).plan(latents, 5)[0], plan)
    assert not torch.equal(baseline.plan(latents, 6)[0], plan)


def test_each_iteration_refits_to_the_cheapest_candidates():
    search, (start, goal) = Search(woken(CPU), replace(CPU, mixed_precision=False)), torch.randn(2, 32)
    plan, tried = search.plan(torch.stack([start, goal]), 0)
    assert not tried[0, 0].any()
    noise = torch.randn(tried.shape, generator=torch.Generator().manual_seed(0))
    for plans, following, draws in zip(tried, tried[1:], noise[1:]):
        elites = plans[cost(search.paths(start, plans), goal).argsort()[:8]]
        torch.testing.assert_close(following[1:], elites.mean(0) + elites.std(0) * draws[1:])
        torch.testing.assert_close(following[0], elites.mean(0))
    torch.testing.assert_close(plan, tried[-1][cost(search.paths(start, tried[-1]), goal).argsort()[:8]].mean(0))


@pytest.mark.parametrize("kind", [RankingHead, TrackingHead])
def test_a_head_learns_which_plans_carry_the_cube_to_the_goal(kind):
    def groups(count):  # The first value of each block pushes the cube along x, towards a goal 0.5 m away.
        plans, places_m = torch.zeros(count, 6, 5, 25), torch.zeros(count, 6, 6, 6)
        plans[..., 0] = torch.rand(count, 6, 5)
        places_m[:, :, 1:, 0] = 0.1 * plans[..., 0].cumsum(-1)
        goal_m = torch.tensor([0.5, 0, 0]).expand(count, 6, 3)
        return Groups(
            torch.ones(count, 6, 6, 4), -torch.ones(count, 6, 4), plans, places_m[:, :, -1, 0] - 0.5, places_m, goal_m
        )

    torch.manual_seed(0)
    optimiser = torch.optim.Adam((head := kind(4)).parameters(), 5e-3)
    for _ in range(150):
        optimiser.zero_grad()
        head.loss(groups(8)).backward()
        optimiser.step()
    fresh = groups(50)
    assert (head.eval()(*fresh[:3]).argmax(1) == fresh.utility.argmax(1)).float().mean() > 0.6


def test_the_papers_counts_give_the_papers_interval():
    baseline, outcome = np.repeat([[0, 1, 1, 0], [1, 0, 1, 0]], [39, 13, 366, 132], axis=1).astype(bool)
    found = summary({"baseline": baseline, "outcome": outcome}, np.arange(550) // 10)
    assert [found[name] for name in ("baseline", "outcome", "gain")] == pytest.approx([68.91, 73.64, 4.73], abs=0.005)
    assert (found["gained"], found["lost"], np.round(found["interval"], 2).tolist()) == (39, 13, [2.18, 7.27])
    assert np.ptp(found["interval_by_episode"]) > 2 * np.ptp(found["interval"])  # Here neighbours agree.


def test_interrupted_training_ends_with_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "SAVE_EVERY_S", 0.0)
    batches, seen = [torch.full((4, 2), float(step)) for step in range(8)], []

    def train(name, merits, stop=None):
        torch.manual_seed(0)
        network = torch.nn.Sequential(torch.nn.Dropout(0.5), torch.nn.Linear(2, 1))

        def loss_of(batch):
            seen.append(int(batch[0, 0]))
            if seen[-1] == stop:
                raise KeyboardInterrupt
            return (network(batch) - 1).square().mean()

        merit = merits.get
        fitting.fit(
            network, torch.optim.AdamW(network.parameters(), 0.1), batches, loss_of, tmp_path / name, "", merit=merit
        )
        return network.state_dict()

    best, last = train("best", {2: 0.9}), train("last", {})
    assert not torch.equal(best["1.weight"], last["1.weight"])
    for name, merits, wanted in (("a", {}, last), ("b", {1: 0.2, 2: 0.9, 7: 0.5}, best)):
        seen.clear()
        with pytest.raises(KeyboardInterrupt):
            train(name, merits, stop=5)
        torch.testing.assert_close(train(name, merits), wanted, atol=0, rtol=0)
        assert seen == [*range(6), *range(5, 8)]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "best", "last"]


def test_a_score_that_is_not_finite_stops_the_search():
    with pytest.raises(InputError, match="not finite"):
        Search(woken(CPU), CPU).plan(torch.full((2, 32), torch.nan), 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("elites=400", "elites must be at most samples"),
        ("weights=[]", "weights"),
        ('report_seeds=["a"]', "report_seeds"),
        ("tuning_seeds=[42]", "must all differ"),
        ("head=rank", "Did you mean ranking"),
        ("steps=0", "steps is 0.* >= 1"),
        ("learning_rate=NaN", "learning_rate"),
    ],
)
def test_bad_settings_are_named(change, message):
    with pytest.raises(InputError, match=message):
        cube_settings("cpu", [change])
