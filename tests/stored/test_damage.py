"""Seeded fuzzing: a damaged file gives a message, never a traceback, and damaged arrays are never used."""

import contextlib
import json
import os
from pathlib import Path

import numpy as np
import pytest

import world4scorer as w4s
from world4scorer.evaluation.submissions import submit_seeds
from world4scorer.formats.navsim_splits import read_split
from world4scorer.formats.plan_files import read_plans
from world4scorer.scene.caveats import NO_CAVEATS

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "12"))
TEAM = dict.fromkeys(("team_name", "authors", "email", "institution", "country / region"), "a")
SPLIT = "data_split: test\nscene_filter:\n  num_future_frames: 10\n  has_route: true\n  tokens: ['1e5', ab]\n"


def damaged(path, rounds):
    """Leaves the file changed, cut or with a piece missing, in a new way for each round."""
    whole, rng = Path(path).read_bytes(), np.random.default_rng(0)
    for _ in range(rounds):
        at, kind = rng.integers(len(whole)), rng.integers(4)
        middle = (bytes([whole[at] ^ 1 << rng.integers(8)]), bytes([rng.choice(list(b'09-e"[,\n'))]), b"", b"")[kind]
        Path(path).write_bytes(whole[:at] + middle + whole[at + (1, 1, rng.integers(1, 40), len(whole))[kind] :])
        yield
    Path(path).write_bytes(whole)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "command"),
    [
        *((name, f"score {name} scenes --metric v2 --out a.csv") for name in ("plans.npz", "plans.json", "plans.pkl")),
        ("scenes/store.json", "score plans.npz scenes --metric v1 --out a.csv"),
        ("evaluation/human/epdms.csv", "compare evaluation/human/epdms.csv evaluation/pdm_closed/epdms.csv"),
        ("run/run.json", "evaluate run scenes --out new --overwrite"),
        ("drive/results.json", "summarise drive"),
    ],
)
def test_commands_answer_damage_with_a_message(stored, w4s_command, name, command):
    plans = read_plans(Path("evaluation/human/pdms.npz"))
    np.savez_compressed("plans.npz", **plans)
    Path("plans.json").write_text(json.dumps({token: plan.tolist() for token, plan in plans.items()}))
    submit_seeds(Path("plans.pkl"), w4s.open_scenes("scenes"), [plans], TEAM, NO_CAVEATS)
    assert w4s_command(*command.split())[0] == 0
    answers = [w4s_command(*command.split())[0] for _ in damaged(name, ROUNDS)]
    assert all(answer == 0 or answer.startswith("Error: ") for answer in answers)
    assert any(Path(name).name in answer for answer in answers if answer)


def test_a_damaged_split_is_read_or_named(tmp_path):
    (path := tmp_path / "split.yaml").write_text(SPLIT)
    assert read_split(path).tokens == {"1e5", "ab"}
    for _ in damaged(path, 20 * ROUNDS):
        try:
            read_split(path)
        except w4s.InputError as error:
            assert "split.yaml" in str(error)


def test_a_damaged_store_or_checkpoint_never_changes_a_result(stored):
    seen = [w4s.observe(scene, (32, 32)) for scene in w4s.open_scenes("scenes").values()]
    plans = np.load("evaluation/world4scorer/pools/candidates.npy")
    results = {
        "scenes/arrays-*/*.npy": lambda: w4s.score_batch(list(w4s.open_scenes("scenes").values()), plans).score,
        "spatial-run/*.safetensors": lambda: w4s.Planner.load("spatial-run").propose(seen).logits,
    }
    for pattern, result in results.items():
        clean, paths = result(), sorted(Path().glob(pattern))
        assert paths
        for path in paths:
            for _ in damaged(path, ROUNDS):
                with contextlib.suppress(w4s.InputError):
                    np.testing.assert_array_equal(result(), clean)
