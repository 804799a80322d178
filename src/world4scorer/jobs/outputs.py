"""Whose output is this? The one rule by which every command resumes, refuses or replaces.

A command opens its folder like this:

    job = {"scenes": store.content_digest, "weights": weights_digest(run), "seed": seed}
    with open_output(folder, DRIVE, job, writes=["results.json", "route_*/video.mp4"], overwrite=overwrite) as output:
        ...  # Do what is not done yet. The job is marked finished when the block ends without an error.

`job` names the content of all that the results depend on, and never a path. What may change on resume (workers, the
device batch) is simply left out of it. `writes` are glob patterns for what the job may create. Both are recorded in
the folder's `.job.json`, and nothing is ever removed that the record does not list.

    The folder holds                         By default    With `overwrite`
    nothing                                  starts        starts
    this job, unfinished                     resumes       resumes, since a requeued job repeats its command
    this job, finished                       is reused     starts again
    another job of this kind                 refused       what that job wrote is removed, and this one starts
    other people's files                     refused       starts beside them
    such a file where this job writes        refused       refused
    another kind of output, or an input      refused       refused

Under torchrun or srun, a `shared` job's first process locks and changes the folder, and the others wait until it holds
their job. Processes that can talk to each other, as in training, may instead leave the call to the first.

A single file that the user names goes through `output_file`.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Optional, TypedDict

from world4scorer.errors import InputError
from world4scorer.jobs.cluster import place
from world4scorer.jobs.files import exclusive, read_document, read_typed, write_document

RECORD, FORMAT, VERSION = ".job.json", "job record", 1
_PATIENCE_S = 600.0  # How much later than the others the first process may open the folder.
# Release 0.1 kept no record. Each of its kinds of output is known by a file: its name, its format, and the kind's name.
_RELEASE_0_1_MARKS = (
    ("store.json", "scene store", "scene store"),
    (".visit.json", "visit", "scene store"),
    ("run.json", "training run", "training run"),
    ("results.json", "evaluation", "evaluation"),
    (".analysis.json", "analysis", "analysis"),
    (".drive.json", "drive", "drive"),
    (".cube-run.json", "cube-run", "cube experiment"),
    ("results.json", "cube experiment", "cube experiment"),
    ("world4scorer.json", "generated data set", "town data set"),
    ("demo.json", "demo", "demo"),
)


class JobRecord(NamedTuple):
    """What a folder says of the job in it."""

    job: Mapping[str, Any] | None  # None while it is being removed.
    writes: Sequence[str]
    finished: bool


class _StoredRecord(TypedDict):
    """The content of `.job.json`."""

    kind: str
    job: Optional[dict[str, Any]]
    writes: list[str]
    finished: bool


class Kind(NamedTuple):
    """A kind of output folder."""

    name: str  # As in "the folder of a ...".
    contents: str  # As in "it holds other ...".
    # Release 0.1 kept no `.job.json`, so this reads the record from its other files, or gives None if the folder is not
    # of this kind. Entries of the job that it cannot tell are left out, and then taken to agree.
    read_release_0_1: Callable[[Path], JobRecord | None]


class Output(NamedTuple):
    """How `open_output` found the folder."""

    resumed: bool  # It holds this job's earlier work.
    finished: bool  # That work is complete.


class Interrupted(KeyboardInterrupt):
    """Ctrl-C in a job that the same command resumes."""


@contextmanager
def open_output(
    folder: Path,
    kind: Kind,
    job: Mapping[str, Any],
    writes: Sequence[str],
    overwrite: bool = False,
    inputs: Iterable[Path] = (),
    keep: Sequence[str] = (),
    keep_finished: bool = False,
    shared: bool = False,
) -> Iterator[Output]:
    """Hold `folder` for a job, by the table above. The names of the job's entries are shown: "made with other seed".

    A pattern in `writes` that matches a folder claims all that is in it, so prefer patterns of files. Hidden scratch
    files that the command manages by itself need none.
    `inputs` are the files and folders that the job reads.
    `keep` are patterns of `writes` that outlast `overwrite`, for a command that replaces them when it has new ones.
    With `keep_finished`, `overwrite` reuses this very job even if it is finished, as a stage of a longer job must.
    A `shared` job is one that all the processes of a launcher open together.
    """
    wanted = JobRecord(json.loads(json.dumps(job)), list(writes), finished=False)
    inputs = list(inputs)
    if shared and place().rank > 0:
        yield _join(folder, kind, wanted, overwrite, inputs)
        print(f"Process {place().rank} has done its share of {folder}. Process 0 finishes it.", file=sys.stderr)
        return
    # The folder is checked before it is locked too, so that a refusal leaves no trace.
    _admit(folder, kind, wanted, overwrite, inputs)
    with exclusive(folder):
        earlier = _admit(folder, kind, wanted, overwrite, inputs)
        starts_again = earlier.finished and overwrite and not keep_finished
        resumed = _is_same_job(earlier, wanted) and not starts_again
        if not resumed:
            _write_record(folder, kind, JobRecord(None, earlier.writes, finished=False))
            _remove(folder, [pattern for pattern in earlier.writes if pattern not in keep])
        inherited = [pattern for pattern in earlier.writes if resumed or pattern in keep]
        record = JobRecord(wanted.job, sorted({*inherited, *writes}), finished=resumed and earlier.finished)
        _write_record(folder, kind, record)
        try:
            yield Output(resumed, record.finished)
        except KeyboardInterrupt:
            raise Interrupted from None
        # A name that the job did not use in the end is free for the user's own files.
        written = [pattern for pattern in record.writes if any(folder.glob(pattern))]
        _write_record(folder, kind, JobRecord(wanted.job, written, finished=True))


def output_file(path: Path, inputs: Iterable[Path | None] = ()) -> Path:
    """Check a file that the user named for writing, and return where to write it: for a link, at its target.

    It may replace an older file, but none of `inputs`, nothing in a folder among them, and no job's result.
    """
    target = Path(os.path.realpath(path))
    if target.exists():
        if not target.is_file():
            raise InputError(f"{path} is not a file. Name the file to write.")
        for source in filter(None, inputs):
            if _lies_in(target, source):
                raise InputError(f"{path} is read by this command, which would write over it. Choose another name.")
        for folder in target.parents:
            if not (folder / RECORD).is_file():
                continue
            _, record = _read_record(folder)
            if target in _matches(folder, record.writes):
                raise InputError(f"{path} is among the results in {folder}. Choose another name.")
    return target if path.is_symlink() else path


def read_earlier_index(path: Path, format_name: str) -> dict[str, Any] | None:
    """For `Kind.read_release_0_1`: the document, or None if the file is absent or is someone else's."""
    try:
        return read_document(path, format_name, 1)
    except InputError:
        return None


def _admit(folder: Path, kind: Kind, wanted: JobRecord, overwrite: bool, inputs: Sequence[Path]) -> JobRecord:
    """Raise unless the job may use the folder, and return the record of what is there. Nothing is changed."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name a folder for the {kind.name}.")
    if folder.exists() and any(source.exists() and folder.samefile(source) for source in inputs):
        raise InputError(f"{folder} is read by this command, so it cannot take the {kind.name}. Choose another folder.")
    earlier = _find_record(folder, kind)
    advice = "Choose another folder, or pass --overwrite"
    if earlier is None:
        if not overwrite and _holds_files(folder):
            raise InputError(f"{folder} is not empty. {advice} to write beside its files.")
        earlier = JobRecord(None, [], finished=False)

    claimed = _matches(folder, earlier.writes)
    for source in inputs:
        if _lies_in(source, folder) and any(_lies_in(source, path) for path in claimed):
            raise InputError(f"{source} is read by this command, which would write over it. Choose another folder.")
    for path in sorted(_matches(folder, set(wanted.writes) - set(earlier.writes))):
        if claimed.isdisjoint([path, *path.parents]):
            raise InputError(f"{path} is in the way, and is no part of this {kind.name}. Move it away first.")

    if not claimed:  # A job that failed before it wrote anything, or whose files were deleted, has nothing to lose.
        return earlier._replace(finished=False)
    if earlier.job is not None and not overwrite and not _is_same_job(earlier, wanted):
        differing = " and ".join(_differences(earlier, wanted))
        raise InputError(f"{folder} already holds other {kind.contents}, made with other {differing}. {advice}.")
    return earlier


def _join(folder: Path, kind: Kind, wanted: JobRecord, overwrite: bool, inputs: Sequence[Path]) -> Output:
    """Wait until the first process has given the folder to this job."""
    started = time.monotonic()
    explained = False
    while True:
        # The first process may be halfway through a change, so a refusal counts only if the record has stood still.
        before = _stamp(folder / RECORD)
        try:
            earlier = _admit(folder, kind, wanted, overwrite, inputs)
            if before and before == _stamp(folder / RECORD) and _is_same_job(earlier, wanted):
                return Output(resumed=True, finished=earlier.finished)
        except InputError:
            if before == _stamp(folder / RECORD):
                raise
        waited_s = time.monotonic() - started
        if waited_s > 5 and not explained:
            print(f"Process {place().rank} waits for process 0. To run alone, unset RANK.", file=sys.stderr)
            explained = True
        if waited_s > _PATIENCE_S:
            raise InputError(
                f"This is process {place().rank} of {place().size}, and process 0 has not opened {folder}. "
                "All must run the same command and see the same disk. To run alone, unset RANK."
            )
        time.sleep(0.1)


def _stamp(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def _differences(earlier: JobRecord, wanted: JobRecord) -> list[str]:
    """The entries of the earlier job that the wanted one does not share."""
    earlier_job = earlier.job or {}
    wanted_job = wanted.job or {}
    return [name for name in earlier_job if earlier_job[name] != wanted_job.get(name)]


def _is_same_job(earlier: JobRecord, wanted: JobRecord) -> bool:
    return earlier.job is not None and not _differences(earlier, wanted)


def _find_record(folder: Path, kind: Kind) -> JobRecord | None:
    """The record of the job in the folder, if there is one. Another kind of output is refused."""
    if (folder / RECORD).exists():
        name, record = _read_record(folder)
        _require_kind(folder, name, kind)
        return record
    if record_of_release := kind.read_release_0_1(folder):
        return record_of_release
    for file_name, format_name, name in _RELEASE_0_1_MARKS:
        if read_earlier_index(folder / file_name, format_name):
            _require_kind(folder, name, kind)
    return None


def _require_kind(folder: Path, name: str, kind: Kind) -> None:
    if name != kind.name:
        raise InputError(f"{folder} holds another command's {name}. Choose another folder for the {kind.name}.")


def _read_record(folder: Path) -> tuple[str, JobRecord]:
    content = read_typed(folder / RECORD, FORMAT, VERSION, _StoredRecord)
    return content["kind"], JobRecord(content["job"], content["writes"], content["finished"])


def _write_record(folder: Path, kind: Kind, record: JobRecord) -> None:
    write_document(folder / RECORD, FORMAT, VERSION, {"kind": kind.name, **record._asdict()})


def _holds_files(folder: Path) -> bool:
    """Hidden files do not count, nor does a log to which the shell has sent this command's output."""
    streams = []
    for descriptor in (1, 2):
        with suppress(OSError):
            streams.append(os.fstat(descriptor))

    def is_log(path: Path) -> bool:
        return any(os.path.samestat(path.lstat(), stream) for stream in streams)

    return not all(map(is_log, folder.glob("[!.]*")))


def _matches(folder: Path, patterns: Iterable[str]) -> set[Path]:
    paths: set[Path] = set()
    for pattern in patterns:
        parts = Path(pattern).parts
        if not parts or Path(pattern).anchor or ".." in parts:  # A record may come with a downloaded folder.
            raise InputError(f"{folder / RECORD} is damaged: {pattern!r} does not lie in its folder.")
        paths.update(folder.glob(pattern))
    return paths


def _lies_in(path: Path, other: Path) -> bool:
    """Whether `path` is `other` or lies under it, by any of their names."""
    if not other.exists():
        return False
    path = path.resolve()
    return any(holder.exists() and holder.samefile(other) for holder in (path, *path.parents))


def _remove(folder: Path, patterns: Sequence[str]) -> None:
    """Remove what the patterns match, and the folders that this leaves empty."""
    paths = _matches(folder, patterns)
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    parents = {parent for path in paths for parent in path.parents if folder in parent.parents}
    for parent in sorted(parents, reverse=True):
        with suppress(OSError):
            parent.rmdir()
