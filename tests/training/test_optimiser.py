"""Muon against its definition, written out plainly in float64."""

import numpy as np
import pytest
import torch

from world4scorer.settings import make_settings
from world4scorer.training.optimiser import Optimiser

RATE, DECAY = 0.02, 0.3


def newton_schulz(matrix):
    """Five steps of x <- ax + bx^3 + cx^5 on each singular value, from those of the normalised matrix."""
    left, values, right = np.linalg.svd(matrix / np.linalg.norm(matrix), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return left * values @ right


@pytest.mark.parametrize("shape", [(32, 48), (48, 32), (40, 4, 3, 3)], ids=["wide", "tall", "convolution"])
def test_muon_moves_hidden_matrices_and_adamw_the_rest(shape):
    torch.manual_seed(0)
    shapes = {"first_weight": shape, "second_weight": shape, "narrow_weight": (8, 48), "queries": (48, 48)}
    network = torch.nn.ParameterDict({name: torch.randn(size, dtype=torch.float64) for name, size in shapes.items()})
    optimiser = Optimiser(network, make_settings("tiny", weight_decay=DECAY).preset)
    for group in optimiser.param_groups:
        group["lr"] = RATE
    expected = {name: parameter.detach().clone() for name, parameter in network.items()}
    adamw = torch.optim.AdamW([expected["narrow_weight"], expected["queries"]], RATE, weight_decay=DECAY)
    momenta = {"first_weight": 0.0, "second_weight": 0.0}

    for _ in range(3):
        for name, parameter in network.items():
            parameter.grad = torch.randn_like(parameter)
            expected[name].grad = parameter.grad.clone()
        optimiser.step()
        adamw.step()
        for name in momenta:
            gradient = expected[name].grad.flatten(1).numpy()
            momenta[name] = 0.95 * momenta[name] + gradient
            update = newton_schulz(gradient + 0.95 * momenta[name])  # This is Nesterov's momentum.
            update *= 0.2 * np.sqrt(max(gradient.shape))
            expected[name] -= RATE * (DECAY * expected[name] + torch.from_numpy(update).view(shape))
        for name, parameter in network.items():
            torch.testing.assert_close(parameter.detach(), expected[name], atol=1e-7, rtol=0)
