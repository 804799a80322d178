"""Folders of release 0.1 have no job record, and are still known as the kind of output that they are."""

import shutil
from pathlib import Path

import pytest

from world4scorer.errors import InputError
from world4scorer.jobs.outputs import Kind, open_output

STORED = Path(__file__).parents[1] / "stored/version-1"
POEM = Kind("poem", "verses", lambda _: None)


@pytest.mark.parametrize(
    ("sample", "kind"),
    [
        ("scenes", "scene store"),
        ("run", "training run"),
        ("evaluation", "evaluation"),
        ("drive", "drive"),
        ("cube", "cube experiment"),
    ],
)
def test_another_kind_of_job_is_refused_even_with_overwrite(tmp_path, sample, kind):
    folder = shutil.copytree(STORED / sample, tmp_path / sample)
    before = sorted(folder.rglob("*"))
    with pytest.raises(InputError, match=f"another command's {kind}"), open_output(folder, POEM, {}, ["verse"], True):
        pass
    assert sorted(folder.rglob("*")) == before


def test_a_users_file_of_the_same_name_is_no_output(tmp_path):
    (tmp_path / "store.json").write_text('{"format": "my shop"}')
    with open_output(tmp_path, POEM, {}, ["verse"], overwrite=True) as output:
        assert not output.resumed
