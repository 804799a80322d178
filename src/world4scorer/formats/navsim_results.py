"""The devkit's result CSVs: one row per scene, then the summary rows."""

from __future__ import annotations

import csv
import gzip
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from world4scorer.errors import InputError
from world4scorer.jobs.files import atomic

_SHARED = {"nc": "no_at_fault_collisions", "dac": "drivable_area_compliance"}
_WEIGHTED = {"ep": "ego_progress", "ttc": "time_to_collision_within_bound"}
_DDC = {"ddc": "driving_direction_compliance"}
# Our names and the devkit's, in its order.
COLUMNS = {
    "v1": {**_SHARED, **_WEIGHTED, "comfort": "comfort", **_DDC},
    "v2": {
        **_SHARED,
        **_DDC,
        "tlc": "traffic_light_compliance",
        **_WEIGHTED,
        "lk": "lane_keeping",
        "comfort": "history_comfort",
        "ec": "two_frame_extended_comfort",
    },
}
STAGES = ("_stage_one", "_stage_two")
AVERAGE_ROWS = {"v1": "average", "v2": "average_all_frames"}
TWO_STAGE_ROWS = ("extended_pdm_score_stage_one", "extended_pdm_score_stage_two", "extended_pdm_score_combined")
SUMMARY_FORMAT, SUMMARY_VERSION = "score summary", 1
MAX_BYTES = 256 << 20
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_BLANKS = ("na", "n/a", "#n/a", "nan", "null", "none")  # How programs write an empty cell.
_FALSE = ("false", "0", "0.0", "f", "n", "no")
_ROUNDED_TOKEN = re.compile(r"\d([.,]\d+)?E\+\d+")


class ResultFile(NamedTuple):
    metric: str
    tokens: list[str]
    values: dict[str, np.ndarray]  # By our names, and "score". NaN where a cell is empty or the scene is invalid.
    stages: np.ndarray | None  # In a two-stage file, each scene's stage: 0 or 1.
    total: float | None  # The score of the row that sums up the whole file.
    stage_rows: list[dict[str, float]]  # A two-stage file's own row for each stage, by our names. Empty without both.


def summary_path(csv_path: Path) -> Path:
    return csv_path.with_suffix(".summary.json")


def write_rows(path: Path, columns: Sequence[str], rows: Iterable[tuple[str, Mapping[str, float]]]) -> None:
    with atomic(path) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["", "token", "valid", *columns])
        for number, (token, values) in enumerate(rows):
            cells = ["" if math.isnan(value := values.get(name, math.nan)) else repr(float(value)) for name in columns]
            # The apostrophe keeps a spreadsheet from running a token as a formula.
            writer.writerow([number, "'" * token.startswith(_FORMULA_STARTS) + token, True, *cells])


def read_rows(path: Path, *needed: str) -> list[dict[str, str]]:
    """A table with a `token` column, as the devkit or a spreadsheet saved it. Cells such as NA become empty."""
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig", newline="") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MB for a table.")
        if not (lines := text.splitlines()):
            raise InputError(f"{path} is empty.")
        start = next(
            (k for k, line in enumerate(lines[:20]) if all(name in line.lower() for name in ("token", *needed))), 0
        )
        table = [
            [cell.strip() for cell in row]
            for row in csv.reader(lines[start:], delimiter=max(",;\t", key=lines[start].count))
        ]
    except (UnicodeError, csv.Error, EOFError, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is not a UTF-8 CSV table: {error}.") from error
    header, rows = [name.lower() for name in table[0]], {}
    if missing := [name for name in ("token", *needed) if header.count(name) != 1]:
        raise InputError(f"{path} needs exactly one column {missing[0]!r}.")
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(f"{path} has the column {repeated[0]!r} twice.")
    for number, cells in enumerate(table[1:], start + 2):
        if not any(cells):
            continue
        if len(cells) < max(k + 1 for k, name in enumerate(header) if name) or any(cells[len(header) :]):
            raise InputError(f"Line {number} of {path} has {len(cells)} cells; the header has {len(header)}.")
        row = dict(zip(header, cells + [""] * len(header)))
        token = row["token"].removeprefix("'")
        row = {name: "" if cell.lower() in _BLANKS else cell for name, cell in row.items()}
        row["token"] = token
        if _ROUNDED_TOKEN.fullmatch(token):
            raise InputError(
                f"Line {number} of {path} has the token {token}, which a spreadsheet has rounded as a number."
            )
        if not token or token in rows:
            raise InputError(f"Line {number} of {path} has {'the token ' + token + ' again' if token else 'no token'}.")
        rows[token] = row
    return list(rows.values())


def _number(text: str) -> float:
    """NaN for an empty cell, and -1 for one that holds no number."""
    try:  # Scores run from 0 to 1, so a comma can only be decimal.
        return float(text.replace(",", ".")) if text else math.nan
    except ValueError:
        return -1.0


def read_results(path: Path) -> ResultFile:
    rows = read_rows(path)
    summaries = {row["token"]: row for row in rows if row["token"] in (*AVERAGE_ROWS.values(), *TWO_STAGE_ROWS)}
    rows = [row for row in rows if row["token"] not in summaries]
    if not rows:
        raise InputError(f"{path} has no scenes.")
    invalid = np.array([row.get("valid", "").lower() in _FALSE for row in rows])
    if invalid.all():
        raise InputError(f"{path} has no scores: all its {len(rows)} scenes are invalid. The run's log says why.")
    suffixes = STAGES if _SHARED["nc"] + STAGES[0] in rows[0] else ("",)
    metric = "v2" if COLUMNS["v2"]["lk"] + suffixes[0] in rows[0] else "v1"

    def numbers(own: list[dict[str, str]], invalid: Any, *names: str) -> np.ndarray:
        if absent := [name for name in names if name not in rows[0]]:
            raise InputError(f"{path} has no column {absent[0]!r}, so it is not a NAVSIM result file.")
        texts = list(map("".join, zip(*([row[name] for row in own] for name in names))))
        known = {text: _number(text) for text in set(texts)}  # Most columns hold only a few values.
        found = np.where(invalid, np.nan, [known[text] for text in texts])
        for k in np.flatnonzero((found < 0) | (found > 1 + 1e-9)):
            cell = f"{names[0]} of {own[k]['token']}"
            raise InputError(f"In {path}, {cell} is {texts[k]!r}; expected a number from 0 to 1.")
        return found

    names = {ours: [theirs + suffix for suffix in suffixes] for ours, theirs in COLUMNS[metric].items()}
    values = {ours: numbers(rows, invalid, *cells) for ours, cells in {**names, "score": ["score"]}.items()}
    for ours in (name for name in names if name != "ec"):  # A frame that follows no other has no extended comfort.
        for k in np.flatnonzero(np.isnan(values[ours]) & np.isfinite(values["score"])):
            raise InputError(f"In {path}, {rows[k]['token']} has a score but no {COLUMNS[metric][ours]}.")
    stages = np.array([bool(row[names["nc"][-1]]) for row in rows], dtype=int) if len(suffixes) > 1 else None
    overall = [row for token, row in summaries.items() if token not in TWO_STAGE_ROWS[:2]]
    total = numbers(overall, False, "score").tolist()[0] if overall else None
    stage_rows = []
    if stages is not None and all(name in summaries for name in TWO_STAGE_ROWS[:2]):
        for name, suffix in zip(TWO_STAGE_ROWS, STAGES):
            columns = {**{ours: theirs + suffix for ours, theirs in COLUMNS[metric].items()}, "score": "score"}
            stage_rows.append({ours: numbers([summaries[name]], False, cell).item() for ours, cell in columns.items()})
    return ResultFile(metric, [row["token"] for row in rows], values, stages, total, stage_rows)
