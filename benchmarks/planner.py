"""`w4s doctor`'s figures for preset `paper`, beside those of a baseline built the authors' way.

The baseline is plain eager timm, Pillow, float32 images, and blocking labels at the devkit's speed on all cores. It
trains in fp16 and plans in float32, as they do. Without a GPU, only loading and planning are timed.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from world4scorer.cameras.resize import resize
from world4scorer.cameras.views import read_image
from world4scorer.doctor.examination import examine
from world4scorer.doctor.sample import make_photographs
from world4scorer.doctor.text import as_text
from world4scorer.doctor.trials import median_seconds, random_network, try_planning
from world4scorer.formats.navsim_logs import CAMERA_NAMES
from world4scorer.jobs.workers import usable_cores
from world4scorer.model.network import EncodedScene
from world4scorer.model.precision import best_device, half_precision
from world4scorer.objective import losses
from world4scorer.objective.augmentation import grid_mask
from world4scorer.settings import make_settings

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
DEVICE, SETTINGS = best_device(), make_settings("paper")
SIZE = SETTINGS.preset.image_size
BUDGET_S = 2.0


def pillow(paths):
    return [np.asarray(Image.open(path).resize(SIZE)) for path in paths]


def plain_images(paths):
    return torch.from_numpy((np.float32(pillow(paths)) / 255 - MEAN) / DEVIATION).permute(0, 3, 1, 2).contiguous()


def plain_scene_tokens(encoder, images):
    """timm's own blocks, all twelve for every token, with LoRA as separate products."""
    vit, batch = encoder.backbone, len(images)
    patches = vit._pos_embed(vit.patch_embed(images.flatten(0, 1)))
    tokens = vit.norm(vit.blocks(torch.cat([encoder.scene_tokens[0].repeat(batch, 1, 1), patches], dim=1)))
    return encoder.neck(tokens[:, : encoder.scene_tokens.shape[2]]).unflatten(0, (batch, -1)).flatten(1, 2)


@torch.no_grad()
def plain_logits(network, images):
    scene = EncodedScene(
        plain_scene_tokens(network.encoder, images[None].to(DEVICE)), torch.zeros(1, 11, device=DEVICE)
    )
    return network.logits(network.states(scene, network.generate(scene)), scene).cpu()


def compare(name, baseline, ours_ms):
    baseline_ms = 1e3 * median_seconds(baseline, BUDGET_S)
    print(f"{name}: baseline {baseline_ms:,.1f} ms, ours {ours_ms:,.1f} ms, {baseline_ms / ours_ms:.1f}x")


def loading(paths):
    ours_ms = 1e3 * median_seconds(lambda: [resize(read_image(path), SIZE) for path in paths], BUDGET_S)
    compare("Four images on one core, against Pillow alone", lambda: pillow(paths), ours_ms)
    compare("  with the authors' float32 conversion", lambda: plain_images(paths), ours_ms)


def planning(paths, ours):
    network, images = random_network(SETTINGS).eval().to(DEVICE), plain_images(paths)
    compare("JPEG files to plan", lambda: plain_logits(network, plain_images(paths)), ours.files_to_plan_ms)
    compare("The network, from host to host", lambda: plain_logits(network, images), ours.network_ms)
    if DEVICE != "cpu":
        on_device = images.to(DEVICE)
        with half_precision(DEVICE):
            name = "  against fp16, with its images on the GPU already"
            compare(name, lambda: plain_logits(network, on_device), ours.network_ms)


def recipes(paths):
    """Turn by turn, so that both meet the same machine."""
    names = ("paper", "spatial") * 3
    times_ms = [try_planning(paths, make_settings("paper", name), DEVICE, BUDGET_S).network_ms for name in names]
    paper, spatial = np.median(np.reshape(times_ms, (-1, 2)), axis=0)
    print(f"The network: recipe paper {paper:,.1f} ms, spatial {spatial:,.1f} ms, {spatial / paper - 1:+.1%}")


def device_decoding(paths):
    """What loading would cost on the GPU. Its pixels are not Pillow's, which the authors train with."""
    from torchvision.io import decode_jpeg, read_file

    def load(count):
        images = torch.stack(decode_jpeg([read_file(str(path)) for path in paths * count], device=DEVICE))
        resized = torch.nn.functional.interpolate(images.float(), SIZE[::-1], mode="bicubic", antialias=True)
        pixels = resized.round().clamp(0, 255).byte().permute(0, 2, 3, 1)
        torch.cuda.synchronize()
        return pixels

    alone_ms, batched_ms = (1e3 * median_seconds(lambda n=count: load(n), BUDGET_S) / count for count in (1, 16))
    error = np.abs(load(1).cpu().numpy().astype(int) - pillow(paths))
    print(f"Four images decoded on the GPU: {alone_ms:.1f} ms alone, {batched_ms:.1f} ms in a batch of 16")
    print(f"  their pixels differ from Pillow's by {error.mean():.2f} on average, and at most {error.max()}")


class PlainImages(torch.utils.data.Dataset):
    def __init__(self, paths):
        self.paths = paths

    def __getitem__(self, _):
        return plain_images(self.paths)


def plain_training_rate(paths, batch, steps, label_s):
    network = random_network(SETTINGS).to(DEVICE)
    optimiser, scaler = torch.optim.AdamW(network.parameters()), torch.amp.GradScaler()
    samples, workers = range(batch * (steps + 2)), min(usable_cores(), 8)
    loader = torch.utils.data.DataLoader(
        PlainImages(paths), batch, sampler=samples, num_workers=workers, prefetch_factor=1, pin_memory=True
    )
    status, poses = torch.zeros(batch, 11, device=DEVICE), torch.zeros(batch, 16, 8, 3, device=DEVICE)
    ends = []
    for images in loader:
        with half_precision(DEVICE):
            scene = EncodedScene(plain_scene_tokens(network.encoder, grid_mask(images.to(DEVICE), 0.7)), status)
            candidates = network.generate(scene)
            heads = [network.logits(network.states(scene, plans), scene).mean() for plans in (candidates, poses)]
            future = network.future(scene, poses[:, 0]).mean()
            loss = losses.imitation_loss(candidates, poses[:, :2]) + sum(heads) + future
        candidates.cpu()
        time.sleep(label_s * -(-batch // usable_cores()))
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        optimiser.zero_grad()
        loss.item()
        ends.append(time.perf_counter())
    return batch * steps / (ends[-1] - ends[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frame", type=Path, help="a folder with CAM_F0.jpg and the others; default: generated ones")
    parser.add_argument("--steps", type=int, default=24, help="of the baseline's training")
    parser.add_argument("--label-seconds", type=float, default=0.26, help="the devkit's time for 64 plans (scorer.py)")
    parser.add_argument("--recipes", action="store_true", help="only compare the planning of paper and spatial")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.frame:
            paths = [args.frame.absolute() / f"{name}.jpg" for name in CAMERA_NAMES]
        else:
            paths = make_photographs(Path(folder))
        if args.recipes:
            recipes(paths)
            return
        if DEVICE == "cpu":
            loading(paths)
            planning(paths, try_planning(paths, SETTINGS, DEVICE, BUDGET_S))
            return
        ours = examine("paper", paths)
        print(as_text(ours))
        if not (ours.planning and ours.training):
            raise SystemExit(1)
        planning(paths, ours.planning)
        for name, label_s in (("Training", args.label_seconds), ("  against free labels", 0.0)):
            theirs = plain_training_rate(paths, ours.hardware.device_batch, args.steps, label_s)
            rate = ours.training.samples_per_s
            print(f"{name}: baseline {theirs:.1f} samples/s, ours {rate:.1f}, {rate / theirs:.1f}x")
        loading(paths)
        device_decoding(paths)


if __name__ == "__main__":
    main()
