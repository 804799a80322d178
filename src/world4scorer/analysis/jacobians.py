"""Does the future loss pin down a comparison of two candidates that the outcome loss leaves loose?

For a gap with gradient c, the most that it changes to first order over δᵀGδ ≤ ε² is its radius ε·√(cᵀG⁻¹c), where G is
the Gauss-Newton matrix of the losses.
"""

from __future__ import annotations

import copy
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor
from torch.func import functional_call, jacfwd
from torch.nn import functional

from world4scorer.analysis.finding import BLUE, GREY, Claim, Estimator, Finding, Lacking, Row, plot_rows
from world4scorer.analysis.pool import Pool
from world4scorer.analysis.probe import Probe, chunks, spread
from world4scorer.model.network import EncodedScene, World4Scorer
from world4scorer.planner.selection import utility
from world4scorer.scene.metrics import MULTIPLIERS
from world4scorer.scene.scene import Scene
from world4scorer.settings import Recipe

SCENES = 128
DAMPING = 1e-3  # Of the outcome matrix's mean eigenvalue.
EPSILON = 0.01
_STEP = 1e-4  # The length of the finite difference's step.


class Outputs:
    """One scene's logits and unit readout as a function of the chosen parameters, in float64."""

    def __init__(self, network: World4Scorer, encoded: EncodedScene, plans: Tensor, logged: Tensor) -> None:
        self._network, self._encoded = network, encoded
        self._inputs = [network.predictor_inputs(encoded, poses) for poses in (plans, logged)]
        last = len(network.predictor.blocks) - 1
        self._names = ["norm.weight", "norm.bias"]
        if last >= 0:
            self._names.append(f"blocks.{last}.fc2.bias")
        self.start = torch.stack([network.predictor.get_parameter(name) for name in self._names]).flatten()

    def __call__(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        network = self._network
        changed = dict(zip(self._names, theta.chunk(len(self._names))))
        states, logged = (functional_call(network.predictor, changed, inputs) for inputs in self._inputs)
        return network.logits(states, self._encoded)[0], functional.normalize(
            network.future_readout(logged[0, 0]), dim=0
        )


class Linearised(NamedTuple):
    outputs: Outputs
    utilities: np.ndarray  # (n,)
    gradients: np.ndarray  # (n, parameters), of the utilities
    outcome: np.ndarray  # (parameters, parameters): this scene's part in the two Gauss-Newton matrices.
    future: np.ndarray


def radii(gradients: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """For gradients (..., parameters)."""
    return EPSILON * np.sqrt(((gradients @ np.linalg.inv(matrix)) * gradients).sum(axis=-1))


def linearise(outputs: Outputs, recipe: Recipe) -> Linearised:
    logits = outputs(outputs.start)[0].numpy()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch.jit.script")  # Torch's own code sets it off.
        of_logits, of_readout = (jacobian.numpy() for jacobian in jacfwd(outputs)(outputs.start))
    p = expit(logits)
    weights = np.array([recipe.v1_weights.get(head, 0.0) for head in recipe.heads])
    multiplies = np.isin(recipe.heads, MULTIPLIERS)
    summed = np.maximum((weights * p * ~multiplies).sum(axis=1, keepdims=True), 1e-300)
    # These are the utility's derivatives by each logit.
    slopes = weights * (1 - p) * np.where(multiplies, 1.0, p / summed)
    scaled = (of_logits * np.sqrt(p * (1 - p) / len(p))[..., None]).reshape(p.size, -1)
    utilities = utility(logits, recipe.heads, recipe.v1_weights)
    gradients = np.einsum("nh,nhp->np", slopes, of_logits)
    return Linearised(outputs, utilities, gradients, scaled.T @ scaled, of_readout.T @ of_readout)


def _linearise_scenes(probe: Probe, scenes: Sequence[Scene], recipe: Recipe) -> tuple[list[Linearised], np.ndarray]:
    """Each scene's linearisation, and the means (2, parameters, parameters) of the outcome and future matrices."""
    network = copy.deepcopy(probe.network).cpu().double()
    linearised = []
    matrices = 0.0
    for part in chunks(scenes, "Jacobians"):
        encoded = probe.encode(part)
        logged = torch.from_numpy(np.array([scene.human_future()[None, :8] for scene in part]))
        candidates = probe.network.generate(encoded)
        for row in range(len(part)):
            take = partial(_row_in_float64, row)
            one = linearise(Outputs(network, encoded.map(take), take(candidates), take(logged)), recipe)
            matrices = matrices + np.array([one.outcome, recipe.future_weight * one.future]) / len(scenes)
            # A scene's matrices are large, and only their mean is needed.
            linearised.append(one._replace(outcome=np.empty(0), future=np.empty(0)))
    return linearised, np.asarray(matrices)


def jacobians(pool: Pool) -> Finding:
    run, settings = pool.model_with_readout()
    pool.at_least(2)
    recipe = settings.recipe
    probe = Probe(run)
    scenes = spread([pool.store[token] for token in pool.tokens if pool.store[token].has_human], SCENES)
    if not scenes:
        raise Lacking("no scene has a logged trajectory to query the readout with. Evaluate on recorded scenes.")
    linearised, (outcome, future) = _linearise_scenes(probe, scenes, recipe)
    alone = outcome + DAMPING * np.trace(outcome) / len(outcome) * np.eye(len(outcome))
    rotation, _ = np.linalg.qr(np.random.default_rng(0).normal(size=future.shape))

    # A margin is the winner's lead over one rival, and a gap is that lead's gradient.
    orders = [np.argsort(-one.utilities, kind="stable") for one in linearised]
    margins = np.array([one.utilities[order[0]] - one.utilities[order[1:]] for one, order in zip(linearised, orders)])
    gaps = np.array([one.gradients[order[0]] - one.gradients[order[1:]] for one, order in zip(linearised, orders)])
    loose = radii(gaps, alone)
    tight = radii(gaps, alone + future)
    control = radii(gaps, alone + rotation @ future @ rotation.T)
    ratios = [np.divide(radius, loose, np.ones_like(loose), where=loose > 0) for radius in (tight, control)]
    errors = [_error(one, order, gap[0], alone + future, recipe) for one, order, gap in zip(linearised, orders, gaps)]
    mean = Estimator.of(scenes)
    shrinks = Claim("The future loss tightens them", 0)
    rows = [
        mean("Radius removed by the future loss, %", 100 * (1 - ratios[0].mean(axis=1)), "above 0", shrinks),
        mean("By a random loss of the same spectrum, %", 100 * (1 - ratios[1].mean(axis=1))),
        mean("Comparisons that it tightens, %", 100 * (tight < loose).mean(axis=1), "all, in general"),
        mean("Stable winners, outcome loss alone, %", 100 * (margins > loose).all(axis=1)),
        mean("Stable winners with the future loss, %", 100 * (margins > tight).all(axis=1)),
        Row("Finite differences' largest relative error", max(errors)),
    ]

    def draw(figure: Any) -> None:
        left, right = figure.subplots(1, 2)
        left.hist([ratio.ravel() for ratio in ratios], 30, color=[BLUE, GREY], label=["future loss", "random loss"])
        left.set(xlabel="radius with the loss / without", ylabel="comparisons")
        left.legend()
        plot_rows(right, rows[3:5], f"Every margin exceeds its radius at ε = {EPSILON}")

    method = (
        f"The winner against each rival in {len(scenes)} scenes, with the v1 weights. The parameters are the "
        f"{len(outcome)} of the predictor's final norm and last feed-forward bias, which both losses share. Any added "
        "loss shrinks a radius, so a randomly rotated copy of the future loss's matrix stands beside it."
    )
    return Finding(method, rows, draw)


def _error(one: Linearised, order: np.ndarray, gradient: np.ndarray, matrix: np.ndarray, recipe: Recipe) -> float:
    """Move the parameters the way that changes the top two's gap most, and compare its change with the radius."""
    radius = radii(gradient, matrix)
    if not radius:
        return 0.0
    direction = np.linalg.solve(matrix, gradient)
    step = _STEP * direction / np.linalg.norm(direction)
    moved = (one.outputs(one.outputs.start + sign * torch.from_numpy(step))[0].numpy() for sign in (1, -1))
    up, down = (utility(logits[order[:2]], recipe.heads, recipe.v1_weights) @ (1, -1) for logits in moved)
    measured = (up - down) / 2 * EPSILON / np.sqrt(step @ matrix @ step)
    return float(abs(measured / radius - 1))


def _row_in_float64(row: int, tensor: Tensor) -> Tensor:
    return tensor[row : row + 1].cpu().double()
