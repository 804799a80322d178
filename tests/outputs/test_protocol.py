"""The rule for output folders and files, on a job that writes two small files."""

import errno
import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from world4scorer.errors import InputError
from world4scorer.jobs import outputs, progress
from world4scorer.jobs.cluster import Place, place
from world4scorer.jobs.files import atomic, locked
from world4scorer.jobs.outputs import Interrupted, Kind, open_output, output_file

KIND = Kind("poem", "verses", lambda _: None)
LAUNCHED = {"RANK": "1", "WORLD_SIZE": "2", "LOCAL_RANK": "1"}


def write(folder, seed=0, stop=False, kind=KIND, **options):
    with open_output(folder, kind, {"seed": seed}, ["index", "parts/*.txt", "unused"], **options) as output:
        (folder / "parts").mkdir(exist_ok=True)
        (folder / f"parts/{seed}.txt").touch()
        if stop:
            raise KeyboardInterrupt
        (folder / "index").write_text(str(seed))
    return tuple(output)


def names(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*") if path.is_file())


def test_the_same_job_resumes_even_when_a_requeued_command_repeats_overwrite(tmp_path):
    assert write(tmp_path) == (False, False)
    with pytest.raises(Interrupted):
        write(tmp_path, seed=1, stop=True, overwrite=True)
    assert names(tmp_path) == ["parts/1.txt"]
    with pytest.raises(InputError, match="already holds other verses, made with other seed"):
        write(tmp_path)
    assert write(tmp_path, seed=1, overwrite=True) == (True, False)
    assert write(tmp_path, seed=1) == (True, True)
    assert write(tmp_path, seed=1, overwrite=True, keep_finished=True) == (True, True)
    assert write(tmp_path, seed=1, overwrite=True) == (False, False)


def test_what_is_kept_serves_until_it_is_replaced(tmp_path):
    write(tmp_path)
    with pytest.raises(Interrupted):
        write(tmp_path, seed=1, stop=True, overwrite=True, keep=["index"])
    assert (names(tmp_path), (tmp_path / "index").read_text()) == (["index", "parts/1.txt"], "0")


def test_a_folder_of_other_files_is_refused_without_a_trace_or_shared_on_request(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(InputError, match="is not empty"):
        write(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]
    write(tmp_path, overwrite=True)
    assert write(tmp_path) == (True, True)
    assert names(tmp_path) == ["index", "parts/0.txt", "thesis.tex"]


@pytest.mark.parametrize(("name", "written_before"), [("index", False), ("unused", True)])
def test_a_users_file_where_the_job_writes_outlasts_overwrite(tmp_path, name, written_before):
    if written_before:
        write(tmp_path)
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name} is in the way"):
        write(tmp_path, seed=1, overwrite=True)
    assert (tmp_path / name).read_text() == "mine"


def test_inputs_and_other_kinds_of_output_outlast_overwrite(tmp_path):
    write(folder := tmp_path / "out")
    (link := tmp_path / "link").symlink_to(folder)
    for options, message in [
        ({"inputs": [link]}, "is read by this command"),
        ({"inputs": [link / "parts/0.txt"]}, "would write over it"),
        ({"kind": KIND._replace(name="song")}, "another command's poem"),
    ]:
        with pytest.raises(InputError, match=message):
            write(folder, seed=1, overwrite=True, **options)
    with pytest.raises(InputError, match="is not a folder"):
        write(folder / "index", overwrite=True)
    assert names(folder) == ["index", "parts/0.txt"]


def test_a_record_cannot_list_files_outside_its_folder(tmp_path):
    write(tmp_path / "out")
    (tmp_path / "precious").touch()
    record = tmp_path / "out/.job.json"
    record.write_text(json.dumps({**json.loads(record.read_text()), "writes": ["../precious"]}))
    with pytest.raises(InputError, match="is damaged"):
        write(tmp_path / "out", overwrite=True)
    assert (tmp_path / "precious").exists()


def test_the_commands_own_log_may_lie_in_its_folder(tmp_path):
    code = "import sys, pathlib, world4scorer.jobs.outputs as o\n"
    code += "with o.open_output(pathlib.Path(sys.argv[1]), o.Kind('a', 'b', lambda _: None), {}, []): print('in')"
    with (tmp_path / "job.log").open("w") as log:
        subprocess.run([sys.executable, "-c", code, tmp_path], stdout=log, check=True)
    assert (tmp_path / "job.log").read_text() == "in\n"


def test_a_single_file_never_replaces_an_input_or_a_result_and_follows_links(tmp_path):
    write(tmp_path / "out")
    (plans := tmp_path / "plans.pkl").touch()
    (link := tmp_path / "latest.pkl").symlink_to(plans)
    for path, inputs, message in [
        (plans, [plans], "is read by this command"),
        (link, [plans], "is read by this command"),
        (plans, [tmp_path], "is read by this command"),
        (Path(), [], "is not a file"),
        (tmp_path / "out/index", [], "is among the results"),
    ]:
        with pytest.raises(InputError, match=message):
            output_file(path, inputs)
    with atomic(output_file(link)) as temporary:
        temporary.write_text("new")
    assert (link.is_symlink(), plans.read_text()) == (True, "new")
    with pytest.raises(InputError, match="is a folder"), atomic(Path()):
        pass


def test_a_helper_waits_until_the_first_process_has_cleared_the_folder(tmp_path, monkeypatch):
    write(tmp_path)
    monkeypatch.setattr(outputs, "place", lambda: Place(int(threading.current_thread().name == "helper"), 2))
    seen = []

    def join():
        with open_output(tmp_path, KIND, {"seed": 1}, ["index"], overwrite=True, shared=True):
            seen.append("parts/0.txt" in names(tmp_path))

    (helper := threading.Thread(target=join, name="helper")).start()
    helper.join(0.3)
    assert not seen
    write(tmp_path, seed=1, overwrite=True, shared=True)
    helper.join()
    assert seen == [False]


def test_a_lone_process_with_a_rank_does_the_whole_job_or_fails(tmp_path, monkeypatch):
    for name, value in LAUNCHED.items():
        monkeypatch.setenv(name, value)
    write(tmp_path / "alone", shared=True)
    assert (place(), "index" in names(tmp_path / "alone")) == (Place(), True)
    monkeypatch.setenv("MASTER_ADDR", "localhost")
    monkeypatch.setattr(outputs, "_PATIENCE_S", 0)
    with pytest.raises(InputError, match=r"process 1 of 2.*unset RANK"):
        write(tmp_path / "waiting", shared=True)
    monkeypatch.setenv("WORLD_SIZE", "1")
    with pytest.raises(InputError, match="RANK=1, WORLD_SIZE=1"):
        place()


@pytest.mark.filterwarnings("ignore")
def test_without_flock_a_killed_jobs_lock_is_named(tmp_path, monkeypatch):
    def no_flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", no_flock)
    (lock := tmp_path / ".lock").write_text("12345\nanother-node\n")
    with pytest.raises(InputError, match=f"delete {lock}"):
        write(tmp_path)
    lock.unlink()
    assert write(tmp_path) == (False, False)


def test_a_long_wait_names_its_lock(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("world4scorer.jobs.files._QUIET_WAIT_S", 0)

    def take():
        with locked(tmp_path / "a.lock"):
            pass

    with locked(tmp_path / "a.lock"):
        (waiting := threading.Thread(target=take)).start()
        waiting.join(0.3)
    waiting.join()
    assert f"delete {tmp_path / 'a.lock'}" in capsys.readouterr().err


def test_a_file_is_synced_before_it_takes_its_name(tmp_path, monkeypatch):
    named = []
    monkeypatch.setattr("os.fsync", lambda _: named.append((tmp_path / "a").exists()))
    with atomic(tmp_path / "a") as temporary:
        temporary.touch()
    assert named == [False, True]  # The file, and then its folder.


def test_a_log_file_gets_lines_of_progress_and_no_carriage_returns(monkeypatch, capsys):
    assert list(progress.track(range(1000), "Quick")) == list(range(1000))
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress, "_LOG_EVERY_S", 0)
    for _ in progress.track(range(3), "Slow"):
        progress.note("A note.")
    log = capsys.readouterr().err
    assert not {"\r", "\x1b"} & set(log)
    assert log.count("A note.\n") == 3
    assert "3/3" in log
