"""The official devkit's half of the comparisons. It runs in the devkit's own environment and imports none of ours.

Usage: python devkit_side.py JOB.json, with either devkit version on PYTHONPATH. See devkit.py for the jobs.
"""

import gc
import json
import os
import sys
import time
from pathlib import Path

JOB = json.loads(Path(sys.argv[1]).read_text())
DATA, WORK = Path(JOB["data"]), Path(JOB["work"])
MAPS = WORK / "maps"  # Links to the real ones, since the devkit writes lock files beside its maps.
if not MAPS.exists():
    MAPS.mkdir(parents=True)
    for entry in (DATA / "maps").glob("[!.]*"):
        (MAPS / entry.name).symlink_to(entry)
os.environ.update(NUPLAN_MAPS_ROOT=str(MAPS), OPENSCENE_DATA_ROOT=str(DATA))  # Read at import.

import navsim  # noqa: E402
import numpy as np  # noqa: E402
from hydra.utils import instantiate  # noqa: E402
from navsim.common.dataclasses import SceneFilter, SensorConfig, Trajectory  # noqa: E402
from navsim.common.dataloader import SceneLoader  # noqa: E402
from navsim.evaluate.pdm_score import get_trajectory_as_array, pdm_score, transform_trajectory  # noqa: E402
from navsim.planning.metric_caching.metric_cache_processor import MetricCacheProcessor  # noqa: E402
from navsim.planning.scenario_builder.navsim_scenario import NavSimScenario  # noqa: E402
from navsim.planning.simulation.planner.pdm_planner.simulation.pdm_simulator import PDMSimulator  # noqa: E402
from nuplan.planning.simulation.trajectory.trajectory_sampling import TrajectorySampling  # noqa: E402
from omegaconf import OmegaConf  # noqa: E402

CONFIG = Path(navsim.__file__).parent / "planning/script/config"
V2 = (CONFIG / "common/traffic_agents_policy").exists()
SAMPLING = TrajectorySampling(num_poses=40, interval_length=0.1)
COLUMNS = {
    "nc": "no_at_fault_collisions",
    "dac": "drivable_area_compliance",
    "ddc": "driving_direction_compliance",
    "ep": "ego_progress",
    "ttc": "time_to_collision_within_bound",
    **({"comfort": "history_comfort", "tlc": "traffic_light_compliance", "lk": "lane_keeping"} if V2 else {}),
    **({} if V2 else {"comfort": "comfort", "score": "score"}),
}


def load_scorer():
    if V2:
        scorer = OmegaConf.load(CONFIG / "pdm_scoring/scorer/pdm_scorer.yaml")
    else:
        scorer = OmegaConf.load(CONFIG / "pdm_scoring/default_scoring_parameters.yaml").scorer
    scorer.proposal_sampling = None
    return PDMSimulator(SAMPLING), instantiate(scorer, _partial_=True)(proposal_sampling=SAMPLING)


def load_policy(traffic):
    if not V2:
        return ()
    name, key = ("navsim_IDM", "reactive") if traffic == "reactive" else ("log_replay", "non_reactive")
    return (
        instantiate(OmegaConf.load(CONFIG / f"common/traffic_agents_policy/{name}_traffic_agents.yaml")[key], SAMPLING),
    )


def load_scenes(tokens):
    chosen = SceneFilter(num_history_frames=4, num_future_frames=10, frame_interval=1, tokens=tokens)
    folder, none = JOB.get("split", "test"), SensorConfig.build_no_sensors()
    sensors = {"original_sensor_path" if V2 else "sensor_blobs_path": DATA / "sensor_blobs" / folder}
    return SceneLoader(data_path=DATA / "navsim_logs" / folder, scene_filter=chosen, sensor_config=none, **sensors)


def build_cache(loader, token):
    """A new processor for each scene, since the devkit's leaks state from one to the next."""
    scenario = NavSimScenario(loader.get_scene_from_token(token), str(MAPS), "nuplan-maps-v1.0")
    folder = str(WORK / ("v2" if V2 else "v1"))
    if V2:
        return MetricCacheProcessor(folder, True, SAMPLING).compute_and_save_metric_cache(scenario).file_name
    return MetricCacheProcessor(folder, True).compute_metric_cache(scenario).file_name


def open_cache(path):
    import lzma
    import pickle

    with lzma.open(path, "rb") as file:
        return pickle.load(file)  # The file that this script has just written.


def score_one(cache, poses, tools, policy):
    trajectory = Trajectory(poses, TrajectorySampling(num_poses=len(poses), time_horizon=4.0))
    result = pdm_score(cache, trajectory, SAMPLING, *tools, *policy)
    return [float(result[0][name].iloc[0]) if V2 else getattr(result, name) for name in COLUMNS.values()]


def score_together(cache, plans, tools):
    """The batched path that trainers use for labels, with its conversion from poses."""
    simulator, scorer = tools
    plans = [cache.trajectory, *(transform_trajectory(Trajectory(poses), cache.ego_state) for poses in plans)]
    states = np.stack([get_trajectory_as_array(plan, SAMPLING, cache.ego_state.time_point) for plan in plans])
    history = {"human_past_trajectory": cache.past_human_trajectory} if V2 else {}
    where = (cache.observation, cache.centerline, cache.route_lane_ids, cache.drivable_area_map)
    scorer.score_proposals(simulator.simulate_proposals(states, cache.ego_state), *where, **history)


def score():
    plans, tools, policy = np.load(JOB["plans"]), load_scorer(), load_policy(JOB["traffic"])
    loader, results = load_scenes(list(plans)), {}
    for token in plans:
        path = build_cache(loader, token)
        cache = open_cache(path)
        rows = []
        for poses in plans[token]:
            # Scoring overwrites the cache's traffic, so a reactive run needs a fresh one each time.
            rows.append(score_one(open_cache(path) if JOB["traffic"] == "reactive" else cache, poses, tools, policy))
        results[token] = dict(zip(COLUMNS, np.array(rows).T.tolist()))
    return results


def timed(seconds, name, function, *args):
    gc.collect()
    gc.disable()
    start = time.process_time()
    result = function(*args)
    seconds.setdefault(name, []).append(time.process_time() - start)
    gc.enable()
    return result


def measure():
    plans, tools, seconds = np.load(JOB["plans"]), load_scorer(), {}
    loader, replay, reactive = load_scenes(list(plans)), load_policy("replay"), load_policy("reactive")
    for token in plans:
        build_cache(loader, token)  # Loads the map objects, which is not timed.
        path = timed(seconds, "prepare", build_cache, loader, token)
        cache = timed(seconds, "open", open_cache, path)
        timed(seconds, "many", score_together, cache, plans[token], tools)
        timed(seconds, "one", score_one, open_cache(path), plans[token][0], tools, replay)
        if V2:
            timed(seconds, "reactive", score_one, open_cache(path), plans[token][0], tools, reactive)
    return {name: float(np.mean(values)) for name, values in seconds.items()}


Path(JOB["out"]).write_text(json.dumps({"score": score, "measure": measure}[JOB["job"]]()))
