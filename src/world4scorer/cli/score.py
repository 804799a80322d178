from pathlib import Path
from typing import Annotated, Optional

from typer import Argument, Option

from world4scorer.cli.options import Metric, MetricOption, Partial, Plans, Scenes, TrafficOption
from world4scorer.cli.text import origin, points
from world4scorer.errors import InputError


def score(
    plans: Plans,
    scenes: Scenes,
    metric: MetricOption = Metric.v2,
    traffic: TrafficOption = None,
    out: Annotated[Optional[Path], Option(help="A CSV to write, in the official layout.")] = None,
    partial: Partial = False,
) -> None:
    """Score any planner's plans exactly as the official devkit does.

    Example: w4s score plans.npz prepared/navtest --metric v2 --out epdms.csv
    """
    from world4scorer.evaluation.plans import load_plans
    from world4scorer.evaluation.results import score_split, scored_tokens
    from world4scorer.scene.store import open_scenes

    if out and out.suffix.lower() != ".csv":
        raise InputError(f"--out is {out}; it must name a .csv file.")
    store = open_scenes(scenes)
    tokens = scored_tokens(store, metric.value)
    usable = partial and [token for token in tokens if metric.value in store[token].metrics]
    results = score_split(
        store, load_plans(plans, store, usable or tokens, partial), metric.value, traffic and traffic.value
    )
    summary, left_out = results.summary(), len(tokens) - results.counted
    if out:
        results.write(out, {"source": store.source, "left_out": left_out})
    print(origin(store.source, results.counted, left_out))
    print(f"{summary['protocol']}: {points(summary['score'], summary['interval'])}")
    print("  ".join(f"{name} {points(mean)}" for name, mean in summary["sub_scores"].items()))
    if summary.get("extended_comfort_scenes") == 0:
        print("No pairs of adjacent frames: extended comfort is left out, and the other weights sum to 14.")


def explain(
    plans: Plans,
    scenes: Scenes,
    token: Annotated[str, Argument(help="The scene.")],
    metric: MetricOption = Metric.v2,
    traffic: TrafficOption = None,
    out: Annotated[Optional[Path], Option(help="A top-view picture to write: .png, .svg or .pdf.")] = None,
) -> None:
    """Say which rules one plan fails, when, and against what.

    Example: w4s explain plans.npz prepared/navtest 0123456789abcdef --out why.png
    """
    from world4scorer.evaluation.plans import load_plans
    from world4scorer.evaluation.results import default_traffic
    from world4scorer.pdm import explain as explaining
    from world4scorer.scene.store import open_scenes

    store = open_scenes(scenes)
    if token not in store:
        raise InputError(f"{scenes} has no scene {token}.")
    chosen = traffic.value if traffic else default_traffic(store, metric.value)
    explanation = explaining.explain(store[token], load_plans(plans, store, [token])[token], metric.value, chosen)
    print(explanation)
    if out:
        from world4scorer.evaluation.picture import draw_explanation

        draw_explanation(explanation, out)
