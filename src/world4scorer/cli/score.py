from pathlib import Path
from statistics import fmean
from typing import Annotated, Optional

from typer import Argument, Option

from world4scorer.cli.options import Metric, MetricOption, Partial, Scenes, TrafficOption
from world4scorer.cli.plan_options import AsGiven, Interval, PlansFile
from world4scorer.cli.text import points, print_caveats, provenance, split_score
from world4scorer.errors import InputError
from world4scorer.evaluation.records import SummaryContext
from world4scorer.jobs.outputs import output_file


def score(
    plans: PlansFile,
    scenes: Scenes,
    metric: MetricOption = Metric.v2,
    traffic: TrafficOption = None,
    out: Annotated[Optional[Path], Option(help="A CSV to write, in the official layout.")] = None,
    partial: Partial = False,
    interval: Interval = None,
    as_given: AsGiven = False,
    seed: Annotated[Optional[int], Option(min=1, help="Only this seed of a submission. Default: their mean.")] = None,
) -> None:
    """Score any planner's plans exactly as the official devkit does.

    Example: w4s score plans.npz prepared/navtest --metric v2 --out epdms.csv
    """
    from world4scorer.evaluation.plans import PlanOptions, load_plans
    from world4scorer.evaluation.results import best_in_pools, mean_of_seeds, score_split, scored_tokens
    from world4scorer.scene.store import open_scenes

    if out and out.suffix.lower() != ".csv":
        raise InputError(f"--out is {out}; it must name a .csv file.")
    store = open_scenes(scenes)
    if out:
        out = output_file(out, [plans, *store.files])
    tokens = scored_tokens(store, metric.value)
    if partial:  # If no scene can be scored, all stay, so that the scorer says why.
        tokens = [token for token in tokens if metric.value in store[token].metrics] or tokens
    loaded = load_plans(plans, store, tokens, PlanOptions(partial, interval, as_given, seed))
    traffic_mode = traffic.value if traffic else None
    seeds = [score_split(store, chosen, metric.value, traffic_mode) for chosen in loaded.chosen]
    results = mean_of_seeds(seeds).with_caveats(loaded.caveats)

    context: SummaryContext = {"source": store.source}
    lines = [provenance(store.source, results.counted), split_score(results.summary())]
    if len(seeds) > 1:
        context["seeds"] = [one.summary()["score"] for one in seeds]
        lines.append(f"That is the mean of {len(seeds)} seeds: {', '.join(map(points, context['seeds']))}")
    if loaded.pool_size > 1:
        best = [best_in_pools(store, pools, metric.value, results.traffic) for pools in loaded.seeds]
        context["best_in_pool"] = fmean(best)
        terms = " (a plain mean, without extended comfort)" if metric is Metric.v2 else ""
        lines.append(
            f"That is each pool's first plan. Best of {loaded.pool_size}, by the true score{terms}: "
            f"{points(context['best_in_pool'])}"
        )
    if out:
        results.write(out, context)
    print("\n".join(lines))
    print_caveats(results.caveats)


def explain(
    plans: PlansFile,
    scenes: Scenes,
    token: Annotated[str, Argument(help="The scene.")],
    metric: MetricOption = Metric.v2,
    traffic: TrafficOption = None,
    out: Annotated[Optional[Path], Option(help="A top-view picture to write: .png, .svg or .pdf.")] = None,
    interval: Interval = None,
    seed: Annotated[int, Option(min=1, help="Which seed of a submission.")] = 1,
) -> None:
    """Say which rules one plan fails, when, and against what.

    Example: w4s explain plans.npz prepared/navtest 0123456789abcdef --out why.png
    """
    from world4scorer.evaluation.plans import PlanOptions, load_plans
    from world4scorer.evaluation.results import default_traffic
    from world4scorer.pdm import explain as explaining
    from world4scorer.scene.store import open_scenes

    store = open_scenes(scenes)
    if out:
        out = output_file(out, [plans, *store.files])
    if token not in store:
        raise InputError(f"{scenes} has no scene {token}.")
    traffic_mode = traffic.value if traffic else default_traffic(store, metric.value)
    # This is where a wrong convention is looked into, so it is named and not refused.
    loaded = load_plans(plans, store, [token], PlanOptions(interval_s=interval, as_given=True, seed=seed))
    explanation = explaining.explain(store[token], loaded.chosen[0][token], metric.value, traffic_mode)
    print(explanation)
    print_caveats(loaded.caveats)
    if out:
        from world4scorer.evaluation.picture import draw_explanation

        draw_explanation(explanation, out)
