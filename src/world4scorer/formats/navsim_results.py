"""The devkit's result CSVs: one row per scene, then the summary rows."""

from __future__ import annotations

import csv
import gzip
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from world4scorer.errors import InputError
from world4scorer.formats.limits import MB, check_file_size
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
MAX_BYTES = 256 * MB
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_BLANKS = ("na", "n/a", "#n/a", "nan", "null", "none")  # How programs write an empty cell.
_FALSE = ("false", "0", "0.0", "f", "n", "no")
_ROUNDED_TOKEN = re.compile(r"\d([.,]\d+)?E\+\d+")

Row = dict[str, str]  # A line's cells, by the lower-case names of their columns.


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
            cells = [_cell(values.get(name, math.nan)) for name in columns]
            # The apostrophe keeps a spreadsheet from running a token as a formula.
            text = f"'{token}" if token.startswith(_FORMULA_STARTS) else token
            writer.writerow([number, text, True, *cells])


def _cell(value: float) -> str:
    return "" if math.isnan(value) else repr(float(value))


def read_rows(path: Path, *needed: str) -> list[Row]:
    """A table with a `token` column, as the devkit or a spreadsheet saved it. Cells such as NA become empty."""
    columns = ("token", *needed)
    header_line, table = _read_cells(path, columns)
    header = [name.lower() for name in table[0]]
    if missing := [name for name in columns if header.count(name) != 1]:
        raise InputError(f"{path} needs exactly one column {missing[0]!r}.")
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(f"{path} has the column {repeated[0]!r} twice.")

    fewest_cells = max(k + 1 for k, name in enumerate(header) if name)
    rows: dict[str, Row] = {}
    for number, cells in enumerate(table[1:], header_line + 1):
        if not any(cells):
            continue
        if len(cells) < fewest_cells or any(cells[len(header) :]):
            raise InputError(f"Line {number} of {path} has {len(cells)} cells; the header has {len(header)}.")
        row = dict(zip(header, cells + [""] * len(header)))
        token = row["token"].removeprefix("'")
        if _ROUNDED_TOKEN.fullmatch(token):
            raise InputError(
                f"Line {number} of {path} has the token {token}, which a spreadsheet has rounded as a number."
            )
        if not token:
            raise InputError(f"Line {number} of {path} has no token.")
        if token in rows:
            raise InputError(f"Line {number} of {path} has the token {token} again.")
        rows[token] = {name: "" if cell.lower() in _BLANKS else cell for name, cell in row.items()}
        rows[token]["token"] = token
    return list(rows.values())


def _read_cells(path: Path, columns: Sequence[str]) -> tuple[int, list[list[str]]]:
    """The number of the header's line, and the cells from that line on. A few lines of notes may precede it."""
    open_text = gzip.open if path.suffix == ".gz" else open
    try:
        with open_text(path, "rt", encoding="utf-8-sig", newline="") as file:
            text = file.read(MAX_BYTES + 1)
        check_file_size(path, MAX_BYTES, "a table", size_bytes=len(text))
        lines = text.splitlines()
        if not lines:
            raise InputError(f"{path} is empty.")
        headers = (k for k, line in enumerate(lines[:20]) if all(name in line.lower() for name in columns))
        start = next(headers, 0)
        delimiter = max(",;\t", key=lines[start].count)
        table = [[cell.strip() for cell in row] for row in csv.reader(lines[start:], delimiter=delimiter)]
    except (UnicodeError, csv.Error, EOFError, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is not a UTF-8 CSV table: {error}.") from error
    return start + 1, table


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
    # A two-stage file has each column twice, and a scene fills those of its own stage.
    two_stage = _SHARED["nc"] + STAGES[0] in rows[0]
    suffixes = STAGES if two_stage else ("",)
    metric = "v2" if COLUMNS["v2"]["lk"] + suffixes[0] in rows[0] else "v1"

    values = {}
    for name, column in COLUMNS[metric].items():
        values[name] = _scores(path, rows, [column + suffix for suffix in suffixes], invalid)
    values["score"] = _scores(path, rows, ["score"], invalid)
    tokens = [row["token"] for row in rows]
    _check_sub_scores(path, metric, tokens, values)

    overall = [row for token, row in summaries.items() if token not in TWO_STAGE_ROWS[:2]]
    total = _scores(path, overall, ["score"]).tolist()[0] if overall else None
    if not two_stage:
        return ResultFile(metric, tokens, values, None, total, [])
    stages = np.array([bool(row[_SHARED["nc"] + STAGES[1]]) for row in rows], dtype=int)
    return ResultFile(metric, tokens, values, stages, total, _stage_rows(path, metric, summaries))


def _scores(path: Path, rows: Sequence[Row], columns: Sequence[str], invalid: np.ndarray | bool = False) -> np.ndarray:
    """Each row's number, from whichever of the columns it fills. NaN for an empty or invalid row."""
    if absent := [column for column in columns if column not in rows[0]]:
        raise InputError(f"{path} has no column {absent[0]!r}, so it is not a NAVSIM result file.")
    by_column = [[row[column] for row in rows] for column in columns]
    texts = list(map("".join, zip(*by_column)))
    numbers = {text: _number(text) for text in set(texts)}  # Most columns hold only a few values.
    scores = np.where(invalid, np.nan, [numbers[text] for text in texts])
    out_of_range = (scores < 0) | (scores > 1 + 1e-9)
    if out_of_range.any():
        first = int(out_of_range.argmax())
        cell = f"{columns[0]} of {rows[first]['token']}"
        raise InputError(f"In {path}, {cell} is {texts[first]!r}; expected a number from 0 to 1.")
    return scores


def _check_sub_scores(path: Path, metric: str, tokens: Sequence[str], values: Mapping[str, np.ndarray]) -> None:
    """A scene with a score needs all its sub-scores but extended comfort, which a frame that follows no other lacks."""
    for name, column in COLUMNS[metric].items():
        lacking = np.isnan(values[name]) & np.isfinite(values["score"])
        if name != "ec" and lacking.any():
            raise InputError(f"In {path}, {tokens[lacking.argmax()]} has a score but no {column}.")


def _stage_rows(path: Path, metric: str, summaries: Mapping[str, Row]) -> list[dict[str, float]]:
    if not all(token in summaries for token in TWO_STAGE_ROWS[:2]):
        return []
    stage_rows = []
    for token, suffix in zip(TWO_STAGE_ROWS, STAGES):
        columns = {name: column + suffix for name, column in COLUMNS[metric].items()}
        columns["score"] = "score"
        row = summaries[token]
        stage_rows.append({name: _scores(path, [row], [column]).item() for name, column in columns.items()})
    return stage_rows
