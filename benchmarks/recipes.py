"""Two recipes over several seeds, paired scene by scene, and whether their plans reverse or stall.

python benchmarks/recipes.py EVALUATION...   # One per seed, each from `w4s evaluate NEW_RUN OLD_RUN SCENES`
"""

import sys
from pathlib import Path

import numpy as np
from scipy.stats import t as student

import world4scorer as w4s
from world4scorer.evaluation.intervals import interval
from world4scorer.formats.navsim_results import read_results
from world4scorer.formats.plan_files import read_plans
from world4scorer.jobs.files import read_json


def measures(folder, key, scenes):
    """In percent, for each scene."""
    scored, plans = read_results(folder / f"{key}.csv"), read_plans(folder / f"{key}.npz")
    poses = np.array([plans[token] for token in scored.tokens])
    human_m = np.array([np.hypot(*scenes[token].human_future()[7, :2]) for token in scored.tokens])
    found = {
        "score": scored.values["score"],
        "collisions": scored.values["nc"] < 1,
        "reversing by over 0.5 m": poses[..., 0].min(axis=1) < -0.5,
        "under 1 m where the human drives over 5": (np.hypot(*poses[:, -1, :2].T) < 1) & (human_m > 5),
    }
    return {name: 100.0 * values for name, values in found.items()}, [scenes[token].log_name for token in scored.tokens]


def main(folders):
    for key in ("pdms", "epdms"):
        seeds, logs = [], []
        for folder in folders:
            inputs = read_json(folder / "results.json")["inputs"]
            pair = [measures(folder / run, key, w4s.open_scenes(inputs["scenes"])) for run in list(inputs["runs"])[:2]]
            seeds.append([found for found, _ in pair])
            logs.append(pair[0][1])
        for name in seeds[0][0]:
            new, old = (np.array([seed[arm][name].mean() for seed in seeds]) for arm in (0, 1))
            gaps = [first[name] - second[name] for first, second in seeds]
            low, high = interval(np.concatenate(gaps), np.concatenate(logs))
            line = f"{key} {name}: {new.mean():.2f} {new.round(1)} against {old.mean():.2f} {old.round(1)}; "
            line += f"{(new - old).mean():+.2f}, by drive [{low:+.2f}, {high:+.2f}]"
            if len(seeds) > 1:
                half = student.ppf(0.975, len(seeds) - 1) * (new - old).std(ddof=1) / len(seeds) ** 0.5
                line += f", by seed ±{half:.2f}"
            print(line + f"; shortfall cut by {1 - (100 - new.mean()) / (100 - old.mean()):.0%}" * (name == "score"))


if __name__ == "__main__":
    main([Path(folder) for folder in sys.argv[1:]])
