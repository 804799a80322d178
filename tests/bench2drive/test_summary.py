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
    (tmp_path / "routes.xml").write_text('<routes><route id="1"/></routes>')
    assert "lacks" in w4s_command("summarise", tmp_path / "a.json", "--routes", tmp_path / "routes.xml")[0]


def test_comfort_is_the_share_of_whole_seconds_within_the_limits():
    forward, right = np.tile((0.0, 1.0), (90, 1)), np.tile((-1.0, 0.0), (90, 1))
    along = np.repeat([2.3, 2.5, -4.0, 0.0, 9.0], 20)[:90]
    turning = np.repeat([0.0, 0.0, 0.9, 1.0, 0.0], 20)[:90]
    assert comfort(forward * along[:, None], forward, right, turning) == 0.5
