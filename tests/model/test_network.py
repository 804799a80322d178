import numpy as np
import pytest
import torch

import world4scorer as w4s
from world4scorer.cameras.views import read_image
from world4scorer.model.blocks import Attention
from world4scorer.model.encoder import DinoEncoder, make_backbone
from world4scorer.model.network import EncodedScene, World4Scorer
from world4scorer.settings import make_settings
from world4scorer.training.teacher import Teacher

SMALL_PAPER = make_settings("paper", image_size=(56, 28), dropout=0.0, drop_path=0.0)


@pytest.fixture(scope="module")
def pretrained():
    try:
        make_backbone((28, 56), True)
    except w4s.InputError as error:
        pytest.skip(str(error))


def test_the_paper_preset_has_the_papers_parameters():
    network = World4Scorer(make_settings("paper"))
    assert sum(parameter.numel() for parameter in network.parameters()) == 35_520_926
    assert sum(parameter.numel() for parameter in network.parameters() if parameter.requires_grad) == 12_477_854
    assert len(network.state_dict()) == 431


@pytest.mark.parametrize("settings", [SMALL_PAPER, make_settings("tiny")], ids=["paper", "tiny"])
def test_gradient_routes(settings):
    torch.manual_seed(0)
    network, status, logged = World4Scorer(settings), torch.randn(2, 11), torch.randn(2, 8, 3)
    images = torch.randint(256, (2, 4, *settings.preset.input_shape, 3), dtype=torch.uint8)

    def reached(loss):
        network.zero_grad()
        loss.square().sum().backward()
        return {name.split(".")[0] for name, p in network.named_parameters() if p.grad is not None and p.grad.any()}

    assert reached(network(images, status)[0]) == {"encoder", "ego_encoder", "generator"}
    assert reached(network(images, status)[1]) == {"encoder", "ego_encoder", "predictor", "score_heads"}
    future = network.future(network.encode(images, status), logged)
    assert reached(future) == {"predictor", "future_readout", *["ego_encoder"] * settings.preset.ego_in_queries}


def test_sets_of_trajectories_do_not_see_each_other():
    network, seen = World4Scorer(make_settings("tiny")), EncodedScene(torch.randn(2, 16, 64), torch.randn(2, 11))
    sets = torch.randn(2, 5, 8, 3), torch.randn(2, 3, 8, 3)
    apart = torch.cat([network.states(seen, poses) for poses in sets], dim=1)
    torch.testing.assert_close(network.states(seen, *sets), apart)


def test_attention_is_torchs():
    theirs, ours, x, context = (
        torch.nn.MultiheadAttention(32, 2, batch_first=True),
        Attention(32, 2),
        torch.randn(3, 5, 32),
        torch.randn(3, 7, 32),
    )
    torch.nn.init.normal_(theirs.in_proj_bias)
    ours.load_state_dict(theirs.state_dict())
    torch.testing.assert_close(ours(x), theirs(x, x, x)[0])
    torch.testing.assert_close(ours(x, context), theirs(x, context, context)[0])


def test_the_encoder_is_timms_vit_with_scene_tokens_in_front(pretrained):
    encoder, vit, images = (
        DinoEncoder(SMALL_PAPER.preset, True).eval(),
        make_backbone((28, 56), True),
        torch.randn(1, 4, 3, 28, 56),
    )
    for ours, theirs in zip(encoder.backbone.blocks, vit.blocks):
        lora = ours.attn.qkv
        for rows, a, b in (
            (slice(384), lora.linear_a_q, lora.linear_b_q),
            (slice(768, None), lora.linear_a_v, lora.linear_b_v),
        ):
            theirs.attn.qkv.weight[rows] += (torch.nn.init.normal_(b.weight, std=0.01) @ a.weight).detach()
    scene_tokens = torch.nn.init.normal_(encoder.scene_tokens)[0]
    vit.blocks.register_forward_pre_hook(lambda _, inputs: torch.cat([scene_tokens, inputs[0]], dim=1))
    expected = encoder.neck(vit.eval().forward_features(images[0])[:, :16]).flatten(0, 1)
    torch.testing.assert_close(encoder(images)[0][0], expected, atol=1e-3, rtol=1e-3)


def test_future_targets_tell_a_drives_future_from_another_drive(pretrained, shared):
    drives = sorted(shared("real/openscene_sequences").iterdir())
    images = [read_image(next((drive / f"frame_{k}").glob("*F0*"))) for drive in drives for k in (16, 20)]
    targets = Teacher(make_settings("paper").preset)(images)
    cosines = np.corrcoef(targets)
    assert min(cosines[0, 1], cosines[2, 3]) > 0.9 > 0.8 > cosines[:2, 2:].max()
