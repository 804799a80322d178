"""The schemas of a drive's and of Cube's files accept what was stored, and name what is damaged."""

import json
import shutil
from pathlib import Path

import pytest

from world4scorer.closed_loop.folder import read_drive, read_route
from world4scorer.cube.folder import read_cube
from world4scorer.errors import InputError

STORED = Path(__file__).parents[1] / "stored/version-1"


@pytest.mark.parametrize(
    ("read", "file", "table", "entry"),
    [
        (read_drive, "drive/results.json", "summary", "driving_score"),
        (read_route, "drive/RouteScenario_0_rep0/route.json", "record", "scores"),
        (read_cube, "cube/results.json", "unsolved", "tasks"),
    ],
)
def test_a_stored_document_opens_whole_and_a_damaged_entry_is_named(tmp_path, read, file, table, entry):
    path = Path(shutil.copy(STORED / file, tmp_path))
    content = json.loads(path.read_text())
    assert read(tmp_path) == content

    content[table][entry] = "text"
    path.write_text(json.dumps(content))
    with pytest.raises(InputError, match=rf"{path.name} is damaged.*{table}\.{entry}"):
        read(tmp_path)

    del content[table][entry]
    path.write_text(json.dumps(content))
    with pytest.raises(InputError, match=rf"{path.name} is damaged.*{entry}"):
        read(tmp_path)
