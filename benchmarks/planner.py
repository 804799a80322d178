"""Time loading, inference and training beside a baseline built the authors' way, on whatever device there is.

The baseline is plain eager timm, Pillow, float32 images, and blocking labels at the devkit's speed on all cores.
SCENES supplies maps and traffic, and FRAME a folder with the four real 1920 x 1080 JPEGs that stand for every scene's.
"""

import argparse
import copy
import dataclasses
import functools
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from differential import random_plans
from PIL import Image
from scorer import seconds

import world4scorer as w4s
from world4scorer.bank import make_bank
from world4scorer.cameras.resize import resize
from world4scorer.cameras.views import read_image, read_images
from world4scorer.model.encoder import normalise
from world4scorer.model.network import Seen, World4Scorer
from world4scorer.model.precision import best_device
from world4scorer.planner.selection import InertialReranker
from world4scorer.readers.navsim_logs import CAMERA_NAMES
from world4scorer.scene.log import pack_strings
from world4scorer.settings import RECIPES, make_settings
from world4scorer.training import examples, losses
from world4scorer.training.run import train
from world4scorer.workers import usable_cores

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
DEVICE = best_device()


def pillow(paths, size):
    return [np.asarray(Image.open(path).resize(size)) for path in paths]


def plain_images(paths, size):
    return torch.from_numpy((np.float32(pillow(paths, size)) / 255 - MEAN) / DEVIATION).permute(0, 3, 1, 2).contiguous()


def plain_scene_tokens(encoder, images):
    """timm's own blocks, all twelve for every token, with LoRA as separate products."""
    vit, batch = encoder.backbone, len(images)
    patches = vit._pos_embed(vit.patch_embed(images.flatten(0, 1)))
    tokens = vit.norm(vit.blocks(torch.cat([encoder.scene_tokens[0].repeat(batch, 1, 1), patches], dim=1)))
    return encoder.neck(tokens[:, : encoder.scene_tokens.shape[2]]).unflatten(0, (batch, -1)).flatten(1, 2)


@torch.no_grad()
def plain_logits(network, images, status):
    seen = Seen(plain_scene_tokens(network.encoder, images), status)
    return network.logits(network.states(seen, network.generate(seen)), seen).cpu()


def wall(work, repeats):
    if DEVICE != "cpu":
        seconds(lambda _: work(), [None], 3)  # Compiles and warms up.
    return seconds(lambda _: work(), [None], repeats, time.perf_counter)


def compare(name, baseline_s, ours_s):
    print(f"{name}: baseline {baseline_s * 1e3:,.1f} ms, ours {ours_s * 1e3:,.1f} ms, {baseline_s / ours_s:.1f}x")


def loading(scenes, paths, size):
    rng = np.random.default_rng(0)
    plans = {scene.token: random_plans(scene, 64, rng) for scene in scenes}
    ours = seconds(lambda _: [resize(read_image(path), size) for path in paths], [None], 15)
    compare("Four images on one core, against Pillow alone", seconds(lambda _: pillow(paths, size), [None], 15), ours)
    compare("  with the authors' float32 conversion", seconds(lambda _: plain_images(paths, size), [None], 15), ours)
    labels = seconds(lambda scene: w4s.score(scene, plans[scene.token], "v1"), scenes)
    bank = seconds(lambda scene: make_bank(scene, "v1", 0), scenes)
    print(f"Labels for 64 candidates: {labels / ours:.1%} of that time; making the bank: {bank / ours:.1%}")

    reranker, utilities = InertialReranker(1.0), rng.normal(0, 1, 64)
    frames = [(w4s.observe(scene, images=False), plans[scene.token]) for scene in scenes]
    print(f"Re-ranking: {seconds(lambda frame: reranker.choose(*frame, utilities), frames) * 1e3:.3f} ms a frame")


def inference(settings, paths):
    size, repeats = settings.preset.image_size, 1 if DEVICE == "cpu" else 30
    plain = World4Scorer(settings, pretrained=True).eval().to(DEVICE)
    planner = w4s.Planner(copy.deepcopy(plain).for_inference(), settings)
    observation = w4s.Observation(read_images(paths), w4s.EgoState(5.0), "straight")
    status, logits = torch.from_numpy(observation.status())[None].to(DEVICE), {}

    def theirs():
        logits["plain"] = plain_logits(plain, plain_images(paths, size)[None].to(DEVICE), status)[0].numpy()

    def ours():
        logits["fast"] = planner.propose([dataclasses.replace(observation, images=read_images(paths))]).logits[0]
        planner.choose(observation, np.zeros((64, 8, 3)), logits["fast"])

    planner.choose(observation, np.zeros((64, 8, 3)), np.zeros((64, 6)))  # Loads the kernels.
    compare(f"JPEG files to plan on {DEVICE}, against plain float32", wall(theirs, repeats), wall(ours, repeats))
    print(f"  the logits differ by at most {np.abs(logits['plain'] - logits['fast']).max():.4f}")
    if DEVICE != "cpu":
        images = torch.from_numpy(np.stack(pillow(paths, size)))[None].to(DEVICE)
        with torch.autocast("cuda", torch.float16):
            eager = wall(lambda: plain_logits(plain, normalise(images), status), repeats)
        compare(
            "The network alone, against eager fp16",
            eager,
            wall(lambda: planner.network(images, status)[1].cpu(), repeats),
        )


def recipes(settings, paths):
    """Turn by turn, so that both meet the same machine."""
    observation, times = w4s.Observation(read_images(paths), w4s.EgoState(5.0), "straight"), {}
    both = {name: dataclasses.replace(settings, recipe=RECIPES[name]) for name in ("paper", "spatial")}
    planners = {name: w4s.Planner(World4Scorer(own).to(DEVICE).for_inference(), own) for name, own in both.items()}
    for _ in range(6):
        for name, planner in planners.items():
            times.setdefault(name, []).append(wall(functools.partial(planner.plan, observation), 1))
    paper, spatial = (np.median(own[1:]) for own in times.values())
    print(f"One plan: recipe paper {paper * 1e3:,.1f} ms, spatial {spatial * 1e3:,.1f} ms, {spatial / paper - 1:+.1%}")


class PlainImages(torch.utils.data.Dataset):
    def __init__(self, paths, size):
        self.paths, self.size = paths, size

    def __getitem__(self, _):
        return plain_images(self.paths, self.size)


def plain_training_rate(settings, paths, steps, label_s):
    batch, network = settings.preset.device_batch, World4Scorer(settings, pretrained=True).to(DEVICE)
    optimiser, scaler = torch.optim.AdamW(network.parameters()), torch.amp.GradScaler(enabled=DEVICE != "cpu")
    data = PlainImages(paths, settings.preset.image_size)
    loader = torch.utils.data.DataLoader(
        data, batch, sampler=range(batch * (steps + 1)), num_workers=min(usable_cores(), 8)
    )
    status, poses = torch.zeros(batch, 11, device=DEVICE), torch.zeros(batch, 16, 8, 3, device=DEVICE)
    ends = []
    for images in loader:
        with torch.autocast("cuda", torch.float16, enabled=DEVICE != "cpu"):
            seen = Seen(plain_scene_tokens(network.encoder, losses.grid_mask(images.to(DEVICE), 0.7)), status)
            candidates = network.generate(seen)
            heads = [network.logits(network.states(seen, plans), seen).mean() for plans in (candidates, poses)]
            loss = (
                losses.imitation_loss(candidates, poses[:, :2]) + sum(heads) + network.future(seen, poses[:, 0]).mean()
            )
        candidates.cpu()
        time.sleep(label_s * -(-batch // usable_cores()))
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        optimiser.zero_grad()
        loss.item()
        ends.append(time.perf_counter())
    return batch * steps / (ends[-1] - ends[0])


class Stopwatch:
    """A logger that notes when each step's losses arrive."""

    def __init__(self):
        self.times = {}

    def log_metrics(self, metrics, step):
        self.times.setdefault(step, time.perf_counter())

    def finalize(self, status):
        pass


def with_files(scene, paths):
    """The scene with every frame's images pointing at the same four files."""
    log, frames = scene.log, scene.log.frames.copy()
    strings = [log.string(k) for k in range(len(log.text_starts) - 1)]
    frames["images"] = len(strings)
    text, starts = pack_strings([*strings, *(path.name for path in paths)])
    return dataclasses.replace(
        scene, log=log._replace(frames=frames, text=text, text_starts=starts), image_root=paths[0].parent
    )


def training(scenes, settings, paths, steps, label_s):
    examples.CACHE_BYTES = 0  # As for navtrain: every image is decoded as it is used.
    preset, watch = dataclasses.replace(settings.preset, steps=2 * steps, checks=2), Stopwatch()
    with tempfile.TemporaryDirectory() as folder:
        store = w4s.save_scenes([with_files(scene, paths) for scene in scenes], Path(folder, "scenes"))
        record = train(
            store, Path(folder, "run"), dataclasses.replace(settings, preset=preset), ["none"], loggers=[watch]
        )
    # The first half compiles, and ends with a checkpoint.
    ours = preset.batch * (steps - 1) / (watch.times[2 * steps] - watch.times[steps + 1])
    theirs, waits = plain_training_rate(settings, paths, steps, label_s), record["waiting"]
    print(f"Training on {DEVICE}: baseline {theirs:.1f} samples/s, ours {ours:.1f}, {ours / theirs:.1f}x")
    print(f"  waiting: {waits['data']:.1%} of the time for data, {waits['labels']:.1%} for labels")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", type=Path)
    parser.add_argument("frame", type=Path)
    parser.add_argument(
        "--only", nargs="+", default=["loading", "inference", "recipes", *["training"] * (DEVICE != "cpu")]
    )
    parser.add_argument("--set", action="append", default=[], help="a setting of preset `paper`, as name=value")
    parser.add_argument("--steps", type=int, default=20, choices=range(2, 51), metavar="2..50")
    parser.add_argument("--label-seconds", type=float, default=0.26, help="the devkit's time for 64 plans (scorer.py)")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    settings, paths = (
        make_settings("paper", None, args.set),
        [args.frame.absolute() / f"{name}.jpg" for name in CAMERA_NAMES],
    )
    scenes = list(w4s.open_scenes(args.scenes).values())[:64]
    resize(read_image(paths[0]), settings.preset.image_size)  # Compiles.
    if "loading" in args.only:
        loading(scenes, paths, settings.preset.image_size)
    if "inference" in args.only:
        inference(settings, paths)
    if "recipes" in args.only:
        recipes(settings, paths)
    if "training" in args.only:
        training(scenes, settings, paths, args.steps, args.label_seconds)


if __name__ == "__main__":
    main()
