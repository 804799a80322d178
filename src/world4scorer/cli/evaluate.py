from pathlib import Path
from typing import Annotated, Optional

from typer import Argument, Option

from world4scorer.cli.options import TEAM_HELP, Overwrite, Partial, Scenes
from world4scorer.cli.text import evaluation


def evaluate(
    run: Annotated[str, Argument(help="A run's folder, or a baseline: human, constant_velocity or pdm_closed.")],
    scenes: Scenes,
    out: Annotated[Path, Option(help="The folder for results.json, the CSVs, the plans and the pools.")],
    also: Annotated[Optional[list[Path]], Option(help="Another run to evaluate beside it; repeatable.")] = None,
    team: Annotated[Optional[Path], Option(help=f"Also write submission.pkl. {TEAM_HELP}")] = None,
    exact: Annotated[bool, Option("--exact", help="Compute in float32, as the authors' evaluation does.")] = False,
    allow_photographs: Annotated[
        bool, Option("--allow-photographs", help="Show them to a planner trained on drawn cameras. Results say so.")
    ] = False,
    partial: Partial = False,
    overwrite: Overwrite = False,
) -> None:
    """Give a planner's PDMS and EPDMS, beside the baselines.

    Example: w4s evaluate runs/paper prepared/navtest --out out/navtest
    """
    from world4scorer.evaluation import evaluate as evaluating
    from world4scorer.formats.navsim_submission import read_team
    from world4scorer.scene.store import open_scenes

    members = read_team(team) if team else None
    runs = [run, *(also or ())]
    store = open_scenes(scenes)
    results = evaluating.evaluate(runs, store, out, partial, overwrite, members, exact, allow_photographs)
    if results:  # Of several launched processes, only the first has them.
        print(evaluation(results))
