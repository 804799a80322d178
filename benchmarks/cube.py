"""One CEM plan against stable-worldmodel's solver and model, with the same weights, noise and budget, on one thread.

pip install --no-deps stable-worldmodel==0.1.1 && pip install einops loguru 'transformers<5'
python benchmarks/cube.py [cpu] [paper]
"""

import contextlib
import importlib.util
import io
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest.mock import patch

import gymnasium
import numpy as np
import torch

from world4scorer.cube import released
from world4scorer.cube.heads import HEADS
from world4scorer.cube.lewm import LeWM, sigreg
from world4scorer.cube.search import Search, cost
from world4scorer.cube.settings import PRESETS
from world4scorer.model.encoder import normalise
from world4scorer.model.foreign_weights import read_foreign


def peer(name):
    """One of its modules, without the packages' own imports, which need a dozen simulators."""
    root = (
        Path(importlib.util.find_spec("stable_worldmodel").origin).parent
        if "stable_worldmodel" not in sys.modules
        else None
    )
    for part in ("", ".solver", ".wm", ".wm.lewm") if root else ():
        sys.modules[f"stable_worldmodel{part}"] = package = ModuleType(f"stable_worldmodel{part}")
        package.__path__ = [str(root.joinpath(*part.split(".")))]
    return importlib.import_module(f"stable_worldmodel.{name}")


class States(torch.nn.Module):
    """It has no encoder of states, so it borrows ours."""

    def __init__(self, encoder):
        super().__init__()
        self.encoder = encoder

    def forward(self, states, **_):
        return SimpleNamespace(last_hidden_state=self.encoder(states)[:, None])


def both_models(sizes, folder):
    parts, ours = peer("wm.lewm.module"), LeWM(sizes)
    shape = {"depth": sizes.blocks, "heads": sizes.heads, "mlp_dim": sizes.hidden, "dim_head": sizes.head_width}
    predictor = parts.Predictor(
        num_frames=sizes.context, input_dim=sizes.latent, hidden_dim=sizes.width, output_dim=sizes.width, **shape
    )
    predictor.transformer.cond_proj = torch.nn.Identity()  # Our actions are embedded at the predictor's width.
    if sizes.image_size:
        from transformers import ViTConfig, ViTModel

        config = ViTConfig(hidden_size=192, num_attention_heads=3, intermediate_size=768, patch_size=sizes.patch)
        encoder = ViTModel(config, add_pooling_layer=False)
    else:
        encoder = States(ours.encoder)
    projectors = (
        parts.MLP(width, sizes.projector, sizes.latent, torch.nn.BatchNorm1d)
        for width in (sizes.encoder_width, sizes.width)
    )
    theirs = peer("wm.lewm.lewm").LeWM(encoder, predictor, parts.Embedder(25, 10, sizes.width), *projectors).eval()
    for block in predictor.transformer.layers:  # They start at zero, which would leave the actions out.
        torch.nn.init.normal_(block.adaLN_modulation[-1].weight, std=0.3)
    torch.save(theirs.state_dict(), folder / released.WEIGHTS)
    if sizes.image_size:
        return theirs, released.import_world_model(folder, sizes).eval()
    renames = (
        *released._RENAMES,
        (r"^encoder\.encoder\.", "encoder."),
        (r"^predictor\.transformer\.input_proj", "lift"),
    )
    weights = read_foreign(folder / released.WEIGHTS, renames)[0]
    weights["action_encoder.0.weight"].squeeze_(-1)
    ours.load_state_dict({**dict(ours.named_buffers(recurse=False)), **weights})
    return theirs, ours.eval()


def compare(settings):
    with tempfile.TemporaryDirectory() as folder:
        theirs, ours = both_models(settings, Path(folder))
    side = settings.image_size
    frames = torch.randint(256, (2, side, side, 3), dtype=torch.uint8) if side else torch.randn(2, 28)
    now, goal = (normalise(frames) if side else frames)[:, None, None]
    solver = peer("solver.cem").CEMSolver(theirs, 1, settings.samples, 1, settings.iterations, settings.elites)
    solver.configure(
        action_space=gymnasium.spaces.Box(-1, 1, (1, 5)), n_envs=1, config=SimpleNamespace(horizon=5, action_block=5)
    )
    head = HEADS[settings.head](settings.latent).eval()

    def their_plan():
        with contextlib.redirect_stdout(io.StringIO()):
            return solver.solve({"pixels": now, "goal": goal, "action": torch.zeros(1, 1, 25)})["actions"][0]

    plain, fast = Search(ours, replace(settings, mixed_precision=False)), Search(ours, settings)

    def our_plan(search=plain):
        return search.plan(search.latents(frames.numpy()), 0)[0]

    noise = torch.randn(settings.iterations, 1, settings.samples, 5, 25, generator=torch.Generator().manual_seed(0))
    with patch("torch.randn", side_effect=list(noise)):
        wanted = their_plan()
    print(f"{settings.name}: from the same noise, the plans differ by {(our_plan() - wanted).abs().max():.1e}")
    start, end = plain.latents(frames.numpy())
    exact, rounded = (cost(search.paths(start, noise[0, 0]), end) for search in (plain, fast))
    print(f"  half precision changes the costs by {((exact - rounded).std() / exact.std()):.1%} of their spread")
    searches = {"float32": plain, "the default": fast, "with the head": replace(fast, head=head, weight=1.0)}
    arms = {
        "stable-worldmodel": their_plan,
        **{f"ours, {name}": partial(our_plan, own) for name, own in searches.items()},
    }
    times = {name: [] for name in arms}
    for _ in range(2 if side else 15):
        for name, work in arms.items():
            start = time.process_time()
            work()
            times[name].append(time.process_time() - start)
    for name, own in times.items():
        print(
            f"  {name}: {np.median(own) * 1e3:,.0f} ms, {np.median(times['stable-worldmodel']) / np.median(own):.2f}x"
        )


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    latents, values = torch.randn(128, 4, 32) * 1.3, []
    for measure in (lambda: peer("wm.loss").SIGReg(num_proj=64)(latents.transpose(0, 1)), lambda: sigreg(latents, 64)):
        torch.manual_seed(0)
        values.append(float(measure()))
    print("SIGReg: theirs {:.5f}, ours {:.5f}".format(*values))
    for preset in sys.argv[1:] or ("cpu", "paper"):
        compare(PRESETS[preset])
