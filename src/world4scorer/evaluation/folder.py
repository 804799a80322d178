"""An evaluation's folder: what is in it, and which scenes it belongs to. See docs/conventions.md."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from world4scorer.errors import InputError
from world4scorer.evaluation.baselines import BASELINES
from world4scorer.evaluation.pools import BASELINE_SCORES, SELECTIONS, pool_files
from world4scorer.evaluation.records import Evaluation
from world4scorer.jobs import arrays
from world4scorer.jobs.files import atomic, read_typed
from world4scorer.jobs.outputs import JobRecord, Kind, read_earlier_index
from world4scorer.scene.store import SceneStore

FORMAT, VERSION = "evaluation", 1
INDEX = "results.json"
SUBMISSION = "submission.pkl"
# These two are in each run's own folder.
CHOICES = "choices.npz"
POOLS = "pools"
_SUBMISSION_DIGEST = ".submission.sha256"


def read_evaluation(folder: Path) -> Evaluation:
    return read_typed(folder / INDEX, FORMAT, VERSION, Evaluation)


def evaluation_files(planners: Sequence[str], runs: Sequence[str]) -> list[str]:
    """Patterns for what an evaluation writes, but for a submission. `runs` are the planners that have pools."""
    files = [INDEX]
    for planner in planners:
        scores = SELECTIONS if planner in runs else BASELINE_SCORES
        files += [f"{planner}/{score}{suffix}" for score in scores for suffix in (".npz", ".csv", ".summary.json")]
    for run in runs:
        files += [f"{run}/{CHOICES}", *pool_files(f"{run}/{POOLS}")]
    return files


@contextmanager
def writing_submission(folder: Path) -> Iterator[Path]:
    """Yield the submission's path, and afterwards record what was written there."""
    (folder / _SUBMISSION_DIGEST).unlink(missing_ok=True)
    yield folder / SUBMISSION
    with atomic(folder / _SUBMISSION_DIGEST) as temporary:
        temporary.write_text(_submission_digest(folder))


def has_users_submission(folder: Path) -> bool:
    """Every submission has the same name, so a user may well have copied another over the one that we wrote."""
    mark = folder / _SUBMISSION_DIGEST
    return mark.exists() and (folder / SUBMISSION).is_file() and mark.read_text() != _submission_digest(folder)


def _submission_digest(folder: Path) -> str:
    return hashlib.sha256((folder / SUBMISSION).read_bytes()).hexdigest()


def open_evaluated_scenes(folder: Path, results: Evaluation, moved_to: Path | None = None) -> SceneStore:
    """The store that the results are of. One that has changed since is refused."""
    store = SceneStore(moved_to or results["inputs"]["scenes"])
    content_digest = results.get("content_digest", store.content_digest)  # Release 0.1 had none.
    if (results["scenes_digest"], content_digest) != (store.digest, store.content_digest):
        raise InputError(
            f"{store.path} does not hold the scenes that {folder} was made from. "
            "Name those with --scenes, or evaluate again."
        )
    return store


def _read_release_0_1(folder: Path) -> JobRecord | None:
    """Release 0.1 wrote its index last, and renamed the former one meanwhile. Nothing says who wrote a submission."""
    pools = [path.parent for path in folder.glob(f"*/{POOLS}/{arrays.INDEX}")]
    keys = {path.parent.name: arrays.key_of(path) for path in pools}
    results = read_earlier_index(folder / INDEX, FORMAT) or read_earlier_index(folder / "results.previous", FORMAT)
    was_scoring = (folder / ".writing").exists() and any(folder.glob("*/pdms.npz"))
    if not (results or keys or was_scoring):
        return None
    job = {}
    if results:
        job = {"scenes": results["scenes_digest"], "runs": {name: keys.get(name) for name in results["inputs"]["runs"]}}
    writes = {*evaluation_files([*keys, *BASELINES], list(keys)), "results.previous"}
    if not results:
        writes.remove(INDEX)
    return JobRecord(job, sorted(writes), finished=(folder / INDEX).exists())


EVALUATION = Kind(FORMAT, "results", _read_release_0_1)
