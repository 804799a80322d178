"""Plans, splits and result tables as people save them."""

import json
import pickle
import re
from collections import defaultdict
from pathlib import PureWindowsPath

import numpy as np
import pytest
from roads import straight

from world4scorer.errors import InputError
from world4scorer.formats.navsim_results import COLUMNS, read_results, write_rows
from world4scorer.formats.navsim_splits import read_split
from world4scorer.formats.navsim_submission import TEAM_FIELDS, read_team
from world4scorer.formats.pickles import load_pickle
from world4scorer.formats.plan_files import read_plans

TOKENS = ["1234e56789012345", "0000000000000017"]  # Both look like numbers.


def test_plan_files_in_every_form(tmp_path):
    plans = {token: straight(k + 1) for k, token in enumerate(TOKENS)}
    text = json.dumps({token: plan.tolist() for token, plan in plans.items()}, indent=1)
    (tmp_path / "a.json").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    (tmp_path / "b.JSON").write_bytes(text.encode("utf-16"))
    np.savez_compressed(tmp_path / "c.npz", **{token: plan.astype(np.float16) for token, plan in plans.items()})
    np.savez(tmp_path / "d.npz", tokens=np.array(TOKENS, "S"), poses=list(plans.values()))
    records = [{"token": token, "trajectory": plan.tolist(), "note": "x"} for token, plan in plans.items()]
    (tmp_path / "e.json").write_text(json.dumps(records))
    (tmp_path / "f.jsonl").write_bytes("".join(json.dumps(record) + "\r\n" for record in records).encode("utf-8-sig"))
    (tmp_path / "g.json").write_text(json.dumps({record["token"]: record for record in records}))
    (tmp_path / "h.pkl").write_bytes(pickle.dumps(defaultdict(list, plans), protocol=2))
    (tmp_path / "i.pickle").write_bytes(pickle.dumps(records))
    for path in tmp_path.iterdir():
        np.testing.assert_equal({token: np.array(plan) for token, plan in read_plans(path).items()}, plans)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '{"t": 1, "t": 2}', "two plans for t"),
        ("a.json", '{"t": [', "not valid JSON"),
        ("a.json", "[[1]]", "one record for each scene"),
        ("a.json", '[{"token": 17, "poses": []}]', "tokens must be strings"),
        ("a.json", '[{"token": "t", "poses": [], "plan": []}]', "exactly one of"),
        ("a.json", '{"tokens": ["t", "u"], "poses": [[]]}', "2 tokens for 1 plans"),
        ("a.jsonl", '{"token": "t", "poses": []}\n' * 2, "two plans for t"),
        ("a.jsonl", '{"token": "t", "poses": []}\n{"token": "u", "po', "Line 2"),
        ("a.npz", "x", "Cannot read"),
        ("a.txt", "", "expected .npz"),
    ],
)
def test_bad_plan_files(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read_plans(tmp_path / name)


def test_an_npz_of_objects_is_not_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", t=np.array([{}]))
    with pytest.raises(InputError, match="pickled objects"):
        read_plans(tmp_path / "a.npz")


def test_a_pool_with_utilities_has_the_planners_choice_first(tmp_path):
    pool, utility = np.array([straight(1), straight(2), straight(3)]), [-2.0, -0.5, -1.0]
    np.savez(tmp_path / "a.npz", tokens=["t"], candidates=[pool], utility=[utility])
    (tmp_path / "b.pkl").write_bytes(pickle.dumps({"t": {"proposals": pool, "pdm_score": utility}}))
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read_plans(path)["t"], pool[[1, 2, 0]])


def test_a_pickle_from_windows_may_hold_paths(tmp_path):
    content = pickle.dumps(PureWindowsPath("cache"), protocol=2).replace(b"PureWindowsPath", b"WindowsPath")
    (tmp_path / "a.pkl").write_bytes(content)
    assert load_pickle(tmp_path / "a.pkl") == "cache"


def test_team_files(tmp_path):
    team = dict.fromkeys(TEAM_FIELDS, "Zoë")
    text = json.dumps({**team, "email": " Zoë "}, ensure_ascii=False, indent=1).replace("\n", "\r\n")
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        (tmp_path / "team.json").write_bytes(text.encode(encoding))
        assert read_team(tmp_path / "team.json") == team
    for content, message in (
        (text.encode("cp1252"), "utf-8"),
        (text.replace("{", '{"email": "other",').encode(), "'email' twice"),
        (json.dumps({**team, "authors": ["A", "B"]}).encode(), "text for 'authors'"),
    ):
        (tmp_path / "team.json").write_bytes(content)
        with pytest.raises(InputError, match=message):
            read_team(tmp_path / "team.json")


def test_a_split_in_the_devkits_layout(tmp_path):
    folder = tmp_path / "common/train_test_split"
    (folder / "scene_filter").mkdir(parents=True)
    (tmp_path / "training").mkdir()
    (tmp_path / "training/default_train_val_test_log_split.yaml").write_text("val_logs:\n  - b\n")
    (folder / "mine.yaml").write_text("defaults:\n  - scene_filter: rules\ndata_split: trainval\n")
    rules = "frame_interval: null\nhas_route: False\nmax_scenes: null\nlog_names: [a, b]\n"
    rules += f"tokens:\n- {TOKENS[0]}\n- {TOKENS[1]}\n"
    (folder / "scene_filter/rules.yaml").write_bytes(rules.replace("\n", "\r\n").encode("utf-8-sig"))
    split = read_split(folder / "mine.yaml")
    assert (split.tokens, split.logs, split.validation_logs) == (set(TOKENS), {"a", "b"}, ("b",))
    assert (split.data_split, split.interval, split.has_route, split.max_scenes) == ("trainval", 14, False, None)


@pytest.fixture
def table(tmp_path):
    columns = [*COLUMNS["v1"].values(), "score"]
    rows = [
        (token, dict.fromkeys(columns, value)) for token, value in ((TOKENS[0], 0.25), ("=1+1", 1), ("average", 0.625))
    ]
    write_rows(tmp_path / "results.csv", columns, rows)
    return tmp_path / "results.csv"


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n").replace("True", "TRUE") + ",,,,,,,,,\r\n",
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: "My results\n\n" + text.replace(",", "\t"),
    ],
)
def test_result_tables_saved_again(table, resave):
    assert ",'=1+1," in table.read_text()
    table.write_bytes(resave(table.read_text()).encode())
    results = read_results(table)
    assert (results.metric, results.tokens, results.total) == ("v1", [TOKENS[0], "=1+1"], 0.625)
    assert results.values["ep"].tolist() == [0.25, 1]


@pytest.mark.parametrize("blank", ["NA", "nan", "#N/A"])
def test_written_blanks_do_not_change_a_scenes_stage(cases, tmp_path, blank):
    original = cases / "results/two_stage_a.csv"
    (tmp_path / "a.csv").write_text(re.sub(r"(?<=,)(?=,)", blank, original.read_text()))
    np.testing.assert_equal(read_results(tmp_path / "a.csv"), read_results(original))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (TOKENS[0], "1.23E+15", "a spreadsheet has rounded"),
        ("'=1+1", TOKENS[0], "again"),
        ("0.25", "25", "from 0 to 1"),
        ("ego_progress", "x", "no column 'ego_progress'"),
        ("True,0.25", "True,n/a", "has a score but no no_at_fault_collisions"),
        ("comfort", "score", "column 'score' twice"),
        (",0.25\n", "\n", "has 9 cells"),
    ],
)
def test_damaged_result_tables(table, old, new, message):
    table.write_text(table.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        read_results(table)
