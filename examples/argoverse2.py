"""Score and train on data that is not NAVSIM's: raw Argoverse 2 sensor logs. Needs pyarrow.

python examples/argoverse2.py av2/sensor/val prepared/av2
w4s evaluate human prepared/av2 --out out/av2
"""

import json
import sys
from pathlib import Path

import numpy as np
from pyarrow import feather
from scipy.spatial.transform import Rotation

import world4scorer as w4s

KINDS = {"PEDESTRIAN": "pedestrian", "BICYCLIST": "bicycle", "CONSTRUCTION_CONE": "traffic_cone"}
VEHICLES = ("VEHICLE", "TRUCK", "BUS", "TRAILER", "MOTORCYCL")


def read_table(path):
    """The columns, and each row's rotation and translation."""
    table = {name: np.array(column) for name, column in feather.read_table(path).to_pydict().items()}
    turn = Rotation.from_quat(np.column_stack([table[name] for name in ("qx", "qy", "qz", "qw")]))
    return table, turn, np.column_stack([table[name] for name in ("tx_m", "ty_m", "tz_m")])


def points_of(boundary):
    return [(point["x"], point["y"]) for point in boundary]


def flatten(turn, place):
    forward = turn.apply([1.0, 0.0, 0.0])
    return np.column_stack([place[:, :2], np.arctan2(forward[:, 1], forward[:, 0])])


def ego_states(logged_ns, logged_poses, times_ns):
    """Poses, speeds and accelerations. A planner is given these, so they are differences with earlier poses only."""
    logged = np.column_stack([logged_poses[:, :2], np.unwrap(logged_poses[:, 2])])

    def before(seconds):
        offsets_ns = times_ns - logged_ns[0] - seconds * 1e9
        return np.column_stack([np.interp(offsets_ns, logged_ns - logged_ns[0], column) for column in logged.T])

    speeds = np.hypot(*(before(0) - before(0.1))[:, :2].T) / 0.1
    earlier_speeds = np.hypot(*(before(0.3) - before(0.4))[:, :2].T) / 0.1
    forward = np.where(times_ns - logged_ns[0] >= 0.4e9, (speeds - earlier_speeds) / 0.3, 0.0)
    yaw_rates = (before(0) - before(0.1))[:, 2] / 0.1
    return before(0), speeds, forward, speeds * yaw_rates


def scenes_of(log):
    egos, ego_turn, ego_place = read_table(log / "city_SE3_egovehicle.feather")
    boxes, box_turn, box_place = read_table(next(log.glob("annotations*.feather")))
    at = np.searchsorted(egos["timestamp_ns"], boxes["timestamp_ns"])  # Boxes are given in the ego frame.
    box_poses = flatten(ego_turn[at] * box_turn, ego_turn[at].apply(box_place) + ego_place[at])
    times_ns = np.unique(boxes["timestamp_ns"])[::5]  # From 10 Hz to 2 Hz.
    poses, speeds, forward, sideways = ego_states(egos["timestamp_ns"], flatten(ego_turn, ego_place), times_ns)

    vector_map = json.loads(next(log.glob("map/*.json")).read_text())
    drivable = [points_of(area["area_boundary"]) for area in vector_map["drivable_areas"].values()]
    markings = [
        points_of(lane[f"{side}_lane_boundary"])
        for lane in vector_map["lane_segments"].values()
        for side in ("left", "right")
        if lane[f"{side}_lane_mark_type"] != "NONE"
    ]
    # The route is the driven path, without its jitter at rest, and then straight on. It is never drawn.
    path = poses[(speeds > 0.5) | (np.arange(len(poses)) == 0), :2]
    centerline = np.vstack([path, poses[-1, :2] + 80 * np.array([np.cos(poses[-1, 2]), np.sin(poses[-1, 2])])])

    tracks = []
    for name in np.unique(boxes["track_uuid"][boxes["category"] != "EGO_VEHICLE"]):
        rows = np.flatnonzero((boxes["track_uuid"] == name) & np.isin(boxes["timestamp_ns"], times_ns))
        if len(rows):
            seen, category = np.full((len(times_ns), 3), np.nan), boxes["category"][rows[0]]
            seen[np.searchsorted(times_ns, boxes["timestamp_ns"][rows])] = box_poses[rows]
            kind = "vehicle" if any(word in category for word in VEHICLES) else KINDS.get(category, "generic_object")
            tracks.append(w4s.Track(name, kind, boxes["length_m"][rows[0]], boxes["width_m"][rows[0]], seen))

    for now in range(3, len(poses) - 10):
        yield w4s.make_scene(
            f"{log.name[:8]}-{now:02d}",
            drivable=drivable,
            centerline=centerline,
            markings=markings,
            pose=poses[now],
            velocity_mps=(speeds[now], 0.0),
            acceleration_mps2=(forward[now], sideways[now]),
            tracks=[track._replace(poses=track.poses[now : now + 11]) for track in tracks],
            speed_limit_mps=11.2,
            history=np.column_stack([poses, forward, sideways])[now - 3 : now],
            human=poses[now + 1 : now + 11],
            log_name=log.name,
            time_us=int(times_ns[now] // 1000),
        )


if __name__ == "__main__":
    logs = sorted(path.parent for path in Path(sys.argv[1]).glob("*/city_SE3_egovehicle.feather"))
    print(w4s.save_scenes([scene for log in logs for scene in scenes_of(log)], sys.argv[2]))
