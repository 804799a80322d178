"""Score fresh plans with the official devkit and with ours, and list every disagreement.

Half of the plans are random. The rest come in pairs, found by bisection, that lie just either side of the point at
which one rule (a kerb, a box, a comfort limit, ...) changes its verdict.
"""

import tempfile
from collections import Counter

import numpy as np
from devkit import arguments, prepare_test_split, run_devkit

import world4scorer as w4s

RULES = ("nc", "dac", "ddc", "ttc", "comfort", "tlc", "lk")


def random_plans(scene, count, rng):
    """The human's plan bent and stretched, and arcs of any speed and curvature, some of them erratic."""
    t = np.arange(1, 9) / 2
    speeds = scene.ego.vx_mps + rng.normal(0, 1.5, (count, 1)) * t + rng.normal(0, 0.3, (count, 1)) * t**2
    steps = np.where(rng.random((count, 1)) < 0.9, np.maximum(speeds, 0), speeds) / 2
    headings = np.cumsum(steps * (rng.normal(0, 0.02, (count, 1)) + rng.normal(0, 0.01, (count, 1)) * t), axis=1)
    arcs = np.stack([np.cumsum(steps * np.cos(headings), 1), np.cumsum(steps * np.sin(headings), 1), headings], -1)
    human = scene.human_future()[:8] * rng.uniform(0.5, 1.5, (count, 1, 1))
    human[..., 1] += rng.normal(0, 1.5, (count, 1)) * t / 4
    plans = np.where(rng.random((count, 1, 1)) < 0.5, arcs, human)
    return plans + rng.normal(0, 1, plans.shape) * (1, 1, 0.2) * rng.choice([0, 0, 0, 0.05, 0.5], (count, 1, 1))


def grazing_plans(scene, pairs, metric, traffic, rng, tally):
    pool = random_plans(scene, 256, rng)
    outcomes = w4s.score(scene, pool, metric, traffic)
    rules = [rule for rule in RULES if getattr(outcomes, rule) is not None and np.ptp(getattr(outcomes, rule)) > 0]
    found = []
    for rule in rng.choice(rules, pairs) if rules else ():
        values = getattr(outcomes, rule)
        good, bad = (
            pool[rng.choice(np.flatnonzero(values == values.max()))],
            pool[rng.choice(np.flatnonzero(values < values.max()))],
        )
        gap_m = 10 ** rng.uniform(-5, -2)
        while np.abs(good - bad).max() > gap_m:
            middle = (good + bad) / 2
            passes = getattr(w4s.score(scene, middle, metric, traffic), rule)[0] == values.max()
            good, bad = (middle, bad) if passes else (good, middle)
        found += [good, bad]
        tally[str(rule)] += 2
    return np.reshape(found, (-1, 8, 3))


def main():
    parser = arguments(__doc__)
    parser.add_argument("--metric", choices=("v1", "v2"), required=True)
    parser.add_argument("--traffic", choices=("replay", "reactive"), default="replay")
    parser.add_argument("--plans", type=int, default=20_000)
    parser.add_argument("--scenes", type=int, default=64)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--random-only", action="store_true")
    args = parser.parse_args()
    rng, tally, plans = np.random.default_rng(args.seed), Counter(), {}
    with tempfile.TemporaryDirectory() as folder:
        scenes = prepare_test_split(args.data, folder)
        tokens = rng.permutation(list(scenes))[: args.scenes].tolist()
        each = -(-args.plans // len(tokens))
        for token in tokens:
            pairs = 0 if args.random_only else each // 4
            grazing = grazing_plans(scenes[token], pairs, args.metric, args.traffic, rng, tally)
            both = np.concatenate([grazing, random_plans(scenes[token], each - len(grazing), rng)])
            plans[token] = both.astype(np.float32)
        official, mismatches, worst = run_devkit(args, args.metric, "score", plans, args.traffic), set(), 0.0
        for token in tokens:
            ours = w4s.score(scenes[token], plans[token], args.metric, args.traffic)
            for name, theirs in official[token].items():
                errors = np.abs(getattr(ours, name) - theirs)
                worst = max(worst, errors[errors <= 1e-6].max(initial=0))
                for plan in np.flatnonzero(~(errors <= 1e-6)):
                    mismatches.add((token, plan))
                    print(f"{token} plan {plan}: {name} is {getattr(ours, name)[plan]}, officially {theirs[plan]}")
                    print(f"  {plans[token][plan].tolist()}")
    print(f"{args.metric}, {args.traffic}: {each * len(tokens)} plans in {len(tokens)} scenes; grazing: {dict(tally)}")
    print(f"{len(mismatches)} plans disagree; the largest difference elsewhere is {worst:.1e}")
    raise SystemExit(bool(mismatches))


if __name__ == "__main__":
    main()
