"""What does the planner expect to see? Decode its predicted future for different queried trajectories."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from world4scorer.analysis import decoder
from world4scorer.analysis.finding import Claim, Estimator, Finding, Lacking
from world4scorer.analysis.geometry import AHEAD, unit_targets, with_future
from world4scorer.analysis.pool import Pool
from world4scorer.analysis.probe import Probe, chunks, spread
from world4scorer.cameras.resize import resize
from world4scorer.cameras.views import views
from world4scorer.jobs.workers import map_in_threads
from world4scorer.model.precision import best_device
from world4scorer.scene.scene import Scene
from world4scorer.scene.store import SceneStore
from world4scorer.training.teacher import Teacher

# The most scenes that the decoder trains on, is tested on, and is shown on.
PAIRS = 6000
TESTED = 500
SHOWN = 5
QUERIES = ("chosen", "leftmost", "rightmost", "slowest")


def likeness(decoded: Tensor, observed: Tensor, usual: Tensor) -> np.ndarray:
    """The cosine between how two pictures differ from the usual one."""
    return functional.cosine_similarity((decoded - usual).flatten(1), (observed - usual).flatten(1)).cpu().numpy()


def visualiser(pool: Pool, training: SceneStore | None, seeds: int) -> Finding:
    run, settings = pool.model_with_readout()
    pairs, tested = _divide(pool, training)
    probe = Probe(run)
    teacher = Teacher(settings.preset, best_device())

    def logged(scenes: Sequence[Scene]) -> tuple[Tensor, Tensor, Tensor]:
        """The present picture, the future's target vector, and the future picture."""
        present, future = (probe.tensor(_pictures(scenes, ahead)) / 255 for ahead in (0, AHEAD))
        return present, probe.tensor(unit_targets(teacher, scenes, AHEAD)), future

    training_present, training_vectors, training_future = logged(pairs)
    present, true, observed = logged(tested)
    predicted = _predictions(probe, tested)
    decoders = [decoder.fit(training_present, training_vectors, training_future, seed) for seed in range(seeds)]
    usual = training_future.mean(dim=0)

    def score(vectors: Tensor, guidance: float) -> np.ndarray:
        return np.array([likeness(one.decode(present, vectors, guidance), observed, usual) for one in decoders])

    mean = Estimator.of(tested)
    none = score(true, guidance=0)
    chosen = score(predicted[0], guidance=1)
    doubled = score(predicted[0], guidance=2)
    ceiling = score(true, guidance=1)
    others = np.mean([score(vectors, guidance=1) for vectors in predicted[1:]], axis=0)
    target_adds = Claim("The target adds to the present view", 0)
    follows_query = Claim("The prediction follows the query", 0)
    adds_little = Claim("The prediction adds little to the present view", -0.05, 0.05)
    rows = [
        mean("No vector", none, "0.701"),
        mean("The chosen plan's prediction", chosen, "0.707"),
        mean("The same at guidance 2", doubled, "0.681"),
        mean("The true vector: the ceiling", ceiling),
        mean("True vector at guidance 2, less none", score(true, guidance=2) - none, "0.005 to 0.041", target_adds),
        mean("Prediction less none", chosen - none, "0.006", adds_little),
        mean("Chosen query less the other three", chosen - others, "pictures only", follows_query),
    ]

    def draw(figure: Any) -> None:
        shown = spread(range(len(tested)), SHOWN)
        named = {**dict(zip(QUERIES, predicted)), "ceiling": true}
        decoded = {name: decoders[0].decode(present[shown], vectors[shown]) for name, vectors in named.items()}
        columns = {"now": present[shown], **decoded, "observed": observed[shown]}
        figure.set_figheight(0.95 * len(shown) + 0.3)
        grid = figure.subplots(len(shown), len(columns), squeeze=False)
        for panels, (title, pictures) in zip(grid.T, columns.items()):
            panels[0].set_title(title)
            for panel, picture in zip(panels, pictures):
                panel.imshow(picture.permute(1, 2, 0).cpu().numpy(), interpolation="bicubic")
                panel.axis("off")

    method = (
        f"With the planner frozen, {seeds} decoders each learn from {len(pairs):,} logged pairs to draw the front view "
        f"2 s later. On {len(tested):,} scenes of other logs: the cosine between the decoded and the observed "
        "picture, each less the mean picture. The paper's cosine is between DINOv2 patch grids."
    )
    return Finding(method, rows, draw)


def _divide(pool: Pool, training: SceneStore | None) -> tuple[list[Scene], list[Scene]]:
    """Scenes to train the decoder on, and scenes of other logs to test it on."""
    scenes = with_future(pool.store, pool.tokens, len(pool.tokens))
    logs = sorted({scene.log_name for scene in scenes})
    if training:
        store, tokens = training, list(training)
        held_out = set(logs)
    else:
        store, tokens = pool.store, pool.tokens
        held_out = set(logs[::4])
    pairs = [scene for scene in with_future(store, tokens, len(tokens)) if scene.log_name not in held_out]
    if not pairs:
        raise Lacking(f"{store.path} has only the evaluation's own logs. Name the training scenes with --training.")
    return spread(pairs, PAIRS), spread([scene for scene in scenes if scene.log_name in held_out], TESTED)


def _pictures(scenes: Sequence[Scene], ahead: int) -> np.ndarray:
    def load(scene: Scene) -> np.ndarray:
        return resize(views(scene, decoder.SIZE, ahead, slice(1))[0], decoder.SIZE)

    pictures = [picture for part in chunks(scenes, "Pictures") for picture in map_in_threads(load, part)]
    return np.stack(pictures).transpose(0, 3, 1, 2)


def _predictions(probe: Probe, scenes: Sequence[Scene]) -> Tensor:
    """Unit vectors (QUERIES, scenes, 384). Each trajectory is queried alone, as in training."""
    futures = []
    for part in chunks(scenes, "Predicting"):
        encoded = probe.encode(part)
        plans = probe.network.generate(encoded)
        x, y = plans[:, :, AHEAD - 1, 0], plans[:, :, AHEAD - 1, 1]
        picks = (probe.utilities(encoded, plans).argmax(axis=1), y.argmax(1), y.argmin(1), x.argmin(1))
        futures.append(torch.stack([probe.network.future(encoded, plans[range(len(part)), k]) for k in picks]))
    return functional.normalize(torch.cat(futures, dim=1), dim=-1)
