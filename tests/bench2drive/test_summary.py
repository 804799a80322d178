import json
import re

import numpy as np
import pytest

from world4scorer.bench2drive.comfort import comfort
from world4scorer.bench2drive.records import INFRACTIONS, read_evaluation, score_route

# Records, Driving Score, successes, efficiency, and successes over records for four abilities.
PUBLISHED = {
    "VAD": (213, 42.350736, 33, 157.9496, [(11, 45), (6, 74), (11, 59), (2, 10)]),
    "UniAD-Base": (218, 45.813164, 36, 129.2084, [(8, 45), (11, 78), (13, 60), (1, 10)]),
    "TCP-only-traj": (210, 59.896721, 66, 76.5393, [(4, 45), (17, 70), (31, 60), (4, 10)]),
}


def record(number, completion=100, kind="T_Junction", **events):
    status = "Completed" if completion == 100 else "Failed - Agent got blocked"
    verdict = score_route(status, completion, {name: events.get(name, []) for name in INFRACTIONS}, 0)
    return {"route_id": f"RouteScenario_{number}_rep0", "scenario_name": f"{kind}_1", "save_name": "s", **verdict}


def write(path, *records, encoding="utf-8"):
    path.write_text(json.dumps({"_checkpoint": {"records": records}}), encoding=encoding)
    return path


@pytest.mark.parametrize("name", PUBLISHED)
def test_real_results_give_the_published_figures(name, shared, w4s_command):
    folder, (count, score, successes, efficiency, abilities) = shared("bench2drive_samples"), PUBLISHED[name]
    arguments = ("summarise", folder / f"{name}.json", "--routes", folder / "bench2drive220.xml")
    found = json.loads(w4s_command(*arguments, "--json")[1])
    assert (found["recorded"], len(found["missing"]), found["successes"]) == (count, 220 - count, successes)
    assert (found["driving_score"], found["success"]) == pytest.approx((score, successes / 2.2), abs=1e-6)
    assert found["efficiency"] == pytest.approx(efficiency, abs=1e-4)
    assert [(ability["successes"], ability["recorded"]) for ability in found["abilities"].values()][:4] == abilities
    assert [ability["due"] for ability in found["abilities"].values()] == [45, 80, 60, 10, 95]
    assert all(route in w4s_command(*arguments)[1] for route in found["missing"])

    for real in read_evaluation([folder / f"{name}.json"]).records.values():
        outside = re.search(r"\(([\d.]+)%|$", "".join(real["infractions"]["outside_route_lanes"]))[1]
        ours = score_route(real["status"], real["scores"]["score_route"], real["infractions"], float(outside or 0))
        assert ours["scores"]["score_penalty"] == pytest.approx(real["scores"]["score_penalty"], abs=5e-5)


def test_parts_merge_with_missing_routes_as_failures_and_duplicates_refused(tmp_path, w4s_command):
    write(tmp_path / "a.json", record(1), record(2, red_light=["ran"]), encoding="utf-8-sig")
    write(tmp_path / "b.json", record(3, 50, min_speed_infractions=["Average speed is 2000.0% of it"]))
    write(tmp_path / "merged.json", record(1))
    found = json.loads(w4s_command("summarise", tmp_path, "--json")[1])
    assert (found["driving_score"], found["successes"], found["efficiency"]) == (pytest.approx(1.0), 1, None)
    assert found["abilities"]["traffic signs"]["rate"] == pytest.approx([100 * 2 / 6, 100 * 3 / 6])
    assert found["abilities"]["traffic signs"]["rate_in_0.0.4"] == pytest.approx([100 / 3, 200 / 3])
    assert "217 routes, counted as failures" in w4s_command("summarise", tmp_path)[1]
    assert "3 logs are missing" in w4s_command("summarise", tmp_path, "--logs", tmp_path)[1]
    assert "+0.55" in w4s_command("summarise", tmp_path, "--against", tmp_path / "merged.json")[1]

    write(tmp_path / "c.json", record(3))
    assert re.search(r"RouteScenario_3_rep0 is recorded twice.*b\.json.*c\.json", w4s_command("summarise", tmp_path)[0])
    assert "bad.json is not a Bench2Drive result" in w4s_command("summarise", write(tmp_path / "bad.json", {}))[0]


def routes_file(path, numbers, kind="T_Junction"):
    routes = "".join(f'<route id="{n}"><scenarios><scenario type="{kind}"/></scenarios></route>' for n in numbers)
    path.write_text(f"<routes>{routes}</routes>")
    return path


def test_a_list_of_routes_picks_a_subset_and_counts_the_rest(tmp_path, w4s_command):
    arguments = ("summarise", write(tmp_path / "two.json", record(1), record(2, 10)), "--routes")
    found = json.loads(w4s_command(*arguments, routes_file(tmp_path / "one.xml", [1]), "--json")[1])
    assert (found["driving_score"], found["routes"], found["left_out"]) == (100, 1, 1)
    assert "does not list their routes: 1" in w4s_command(*arguments, tmp_path / "one.xml")[1]
    assert "another set of routes" in w4s_command(*arguments, routes_file(tmp_path / "new.xml", [2, 3, 4]))[0]
    assert "is a Accident in" in w4s_command(*arguments, routes_file(tmp_path / "ids.xml", [1, 2], "Accident"))[0]


def test_a_folder_of_route_files_is_one_list(tmp_path, w4s_command):
    for name, numbers in {"all": [1, 2, 3, 4], "part_0": [1, 2], "part_1": [3, 4], "weather": []}.items():
        routes_file(tmp_path / f"{name}.xml", numbers)
    results = write(tmp_path / "results.json", record(1), record(3))
    found = json.loads(w4s_command("summarise", results, "--routes", tmp_path, "--json")[1])
    assert (found["driving_score"], len(found["missing"])) == (50, 2)


def test_repetitions_of_a_route_are_averaged(tmp_path, w4s_command):
    def again(record, repetition):
        return {**record, "route_id": record["route_id"].replace("rep0", f"rep{repetition}")}

    runs = [record(1), again(record(1, 40), 1), again(record(1, 10), 2), again(record(1), 3), again(record(2), 1)]
    arguments = ("summarise", write(tmp_path / "a.json", *runs), "--routes", routes_file(tmp_path / "r.xml", [1, 2]))
    once = write(tmp_path / "once.json", record(1), record(2))
    found = json.loads(w4s_command(*arguments, "--against", once, "--json")[1])
    assert (found["driving_score"], found["success"], found["successes"], found["missing"]) == (81.25, 75, 1.5, [])
    assert found["abilities"]["traffic signs"]["rate_in_0.0.4"] == [75, 100]
    assert found["against"]["driving_score"]["lead"] == -18.75
    assert "its 1 to 4 repetitions" in w4s_command(*arguments)[1]

    thrice = [again(record(number), repetition) for number in range(220) for repetition in range(3)]
    assert json.loads(w4s_command("summarise", write(tmp_path / "b.json", *thrice), "--json")[1])["success"] == 100


@pytest.mark.parametrize("others", [[record(3), record(4)], [record(2), record(3)], [record(1, kind="Accident")]])
def test_evaluations_of_other_routes_are_not_paired(tmp_path, w4s_command, others):
    ours, theirs = write(tmp_path / "a.json", record(1), record(2)), write(tmp_path / "b.json", *others)
    assert "not of the same routes" in w4s_command("summarise", ours, "--against", theirs)[0]


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"status": "completed"}, "status"),
        ({"scores": {"score_route": "100.0", "score_composed": 100.0}}, "score_route"),
        ({"scores": {"score_route": 100.0, "score_composed": True}}, "score_composed"),
        ({"infractions": {"red_light": 0}}, "red_light"),
        ({"save_name": None}, "save_name"),
    ],
)
def test_a_malformed_record_is_named_with_its_field(tmp_path, w4s_command, change, field):
    message = w4s_command("summarise", write(tmp_path / "a.json", {**record(1), **change}))[0]
    assert f"the {field} of RouteScenario_1_rep0" in message


@pytest.mark.parametrize(
    ("line", "outcome"),
    [
        ("routes_a.json --against routes_b.json", "not of the same routes"),
        ("two.json --routes one.xml", "does not list their routes: 1"),
        ("status.json", "the status of RouteScenario_1_rep0"),
        ("text.json", "the score_route of RouteScenario_1_rep0"),
    ],
)
def test_files_that_are_easy_to_misread(cases, w4s_command, monkeypatch, line, outcome):
    monkeypatch.chdir(cases / "bench2drive")
    error, printed = w4s_command("summarise", *line.split())
    assert outcome in (error or printed)


def test_comfort_is_the_share_of_whole_seconds_within_the_limits():
    forward, right = np.tile((0.0, 1.0), (90, 1)), np.tile((-1.0, 0.0), (90, 1))
    along = np.repeat([2.3, 2.5, -4.0, 0.0, 9.0], 20)[:90]
    turning = np.repeat([0.0, 0.0, 0.9, 1.0, 0.0], 20)[:90]
    assert comfort(forward * along[:, None], forward, right, turning) == 0.5
