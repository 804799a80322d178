"""Decide what a store holds once every unit is prepared, by the split's rules that span files."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from world4scorer.errors import InputError, some
from world4scorer.formats.navsim_splits import Split
from world4scorer.jobs.progress import note
from world4scorer.prepare.cache_check import check_crawling
from world4scorer.prepare.parts import PreparedLog
from world4scorer.prepare.sources import CACHE_SOURCE, CARLA_CLIP, CLIPS, LOG, Options, Source, Unit
from world4scorer.scene.log import HISTORY_FRAMES
from world4scorer.scene.store_index import Group, LogEntry, StoreSource, group_tokens

LogsByUnit = Sequence[Sequence[PreparedLog]]  # In the order of `Source.units`.


class Contents(NamedTuple):
    entries: list[LogEntry]
    log_parts: list[str]  # One for each entry.
    map_parts: list[str]  # In the order of `LogEntry.map`.
    source: StoreSource
    validation_logs: list[str]
    groups: list[Group]


def decide_contents(root: Path, source: Source, options: Options, logs_by_unit: LogsByUnit) -> Contents:
    """Raises if there is no scene, or if some of the split's are missing and the store may not be partial."""
    split = source.split
    unreadable = [log.name for logs in logs_by_unit for log in logs if log.unreadable]
    if unreadable:
        note(f"These clips cannot be read, and are left out: {', '.join(unreadable)}")

    chosen = _choose(source, logs_by_unit)
    logs = [log for _, log in chosen]
    tokens = {token for log in logs for token in log.tokens}
    if not tokens:
        raise _no_scenes(root, split)
    check_crawling([log.crawls for log in logs], root)
    missing = sorted(_expected_tokens(split, options, logs, tokens) - tokens)
    if missing and not options.partial:
        raise _lacks_scenes(root, split, missing)

    description: StoreSource = {"kind": source.kind, "split": split.name or None, "cameras": _cameras(source, options)}
    missing_logs = len(source.missing_logs) + len(unreadable)
    if missing or missing_logs:
        description["missing_scenes"] = len(missing)
        description["missing_logs"] = missing_logs
    if is_subset(source, tokens):
        description["subset"] = True
    _count_unused(description, source, logs_by_unit)

    map_parts = list(dict.fromkeys(log.map for log in logs))
    map_positions = {part: position for position, part in enumerate(map_parts)}
    entries = [
        LogEntry(log.name, map_positions[log.map], list(log.tokens), unit.image_folder, unit.data_split)
        for unit, log in chosen
    ]
    return Contents(
        entries=entries,
        log_parts=[log.log for log in logs],
        map_parts=map_parts,
        source=description,
        validation_logs=sorted({log.name for log in logs}.intersection(split.validation_logs)),
        groups=[group for group in split.groups if group_tokens(group) <= tokens],
    )


def is_subset(source: Source, tokens: set[str]) -> bool:
    """Whether the logs that --log chose give only some of the split's scenes. A list of tokens settles that."""
    split = source.split
    if not (split.name and source.omits_logs):
        return False
    return split.tokens is None or not tokens >= split.tokens


def _choose(source: Source, logs_by_unit: LogsByUnit) -> list[tuple[Unit, PreparedLog]]:
    """The original scenes up to the split's `max_scenes`, and then the synthetic ones that go with them."""
    split = source.split
    prepared = [(unit, log) for unit, logs in zip(source.units, logs_by_unit) for log in logs]
    chosen = []
    count = 0
    ends: set[str] = set()
    for unit, log in prepared:
        room = len(log.tokens) if split.max_scenes is None else split.max_scenes - count
        if log.synthetic or room <= 0:
            continue
        tokens = log.tokens[:room]
        chosen.append((unit, log._replace(tokens=tokens)))
        count += len(tokens)
        if log.ends:
            ends.update(log.ends[token] for token in tokens)
    if not split.synthetic:  # The devkit caches every split into one folder, and a mean over both stages means nothing.
        return chosen
    are_listed = split.synthetic_tokens is not None
    for unit, log in prepared:
        if log.synthetic and (are_listed or log.follows is None or log.follows in ends):
            chosen.append((unit, log))
    return chosen


def _expected_tokens(split: Split, options: Options, logs: Sequence[PreparedLog], tokens: set[str]) -> set[str]:
    """The scenes that failed, those of each two-stage group that has begun, and those that a whole split lists."""
    expected = {token for log in logs for token in log.failed}
    for group in split.groups:
        now, previous, _ = group
        if now in tokens or previous in tokens:
            expected |= group_tokens(group)
    if split.max_scenes is None and not options.logs:
        expected.update(split.tokens or (), split.listed_second_stage)
    return expected


def _no_scenes(root: Path, split: Split) -> InputError:
    frames = HISTORY_FRAMES + 1 + split.future_frames
    of_split = f" of {split.name}" if split.name else ""
    problem = f"{root} has no scenes{of_split}: each needs {frames} frames and a route."
    return InputError(f"{problem} {split.why_scenes_may_be_missed}".rstrip())


def _lacks_scenes(root: Path, split: Split, missing: Sequence[str]) -> InputError:
    problem = f"{root} lacks {len(missing)} scenes of the split {split.name}, such as {missing[0]}."
    advice = "Pass --partial to go on without them; results will then say so."
    return InputError(" ".join(filter(None, [problem, split.why_scenes_may_be_missed, advice])))


def _cameras(source: Source, options: Options) -> str:
    if source.kind == CACHE_SOURCE:
        return "none"
    return "drawn" if options.draw_cameras else "files"


def _count_unused(description: StoreSource, source: Source, logs_by_unit: LogsByUnit) -> None:
    """Name and count what the source holds but the store does not, unless a list of tokens has decided that."""
    empty = [
        unit.path.name
        for unit, logs in zip(source.units, logs_by_unit)
        if unit.kind in (LOG, CLIPS, CARLA_CLIP) and not logs
    ]
    if empty and source.split.tokens is None:
        note(f"{len(empty)} logs give no scene, for lack of frames or of a route: {some(empty)}")
        description["logs_without_scenes"] = len(empty)
    second_stage = sum(log.synthetic for logs in logs_by_unit for log in logs)
    if second_stage and not source.split.synthetic:
        note(f"{second_stage} second-stage scenes are left out. To score them, name their split with --split.")
        description["second_stage_left_out"] = second_stage
