import textwrap
from pathlib import Path
from typing import Annotated, Optional

from typer import Argument, Option

from world4scorer.analysis.folder import ANALYSES, FOLDER, SavedFinding, figures
from world4scorer.cli.options import Overwrite, Steps
from world4scorer.cli.text import print_caveats, table
from world4scorer.scene.caveats import Caveats


def analyze(
    evaluation: Annotated[Path, Argument(help="A folder written by `w4s evaluate`, or another planner's pool file.")],
    only: Annotated[
        Optional[list[str]], Option(help=f"Repeatable: {', '.join(ANALYSES)}; or pools, model or retraining.")
    ] = None,
    training: Annotated[Optional[Path], Option(help="Scenes to train the visualiser and any new runs on.")] = None,
    retrain: Annotated[bool, Option("--retrain", help="Also train the runs of the two ablations: six a seed.")] = False,
    seeds: Annotated[int, Option(min=1, help="Of all that is trained.")] = 3,
    steps: Steps = None,
    scenes: Annotated[Optional[Path], Option(help="The scene store: for a pool file, or if it has moved.")] = None,
    out: Annotated[Optional[Path], Option(help="For a pool file. Default: EVALUATION/analysis.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Run the paper's analyses, and say of each of its claims whether it held. `w4s report` then shows them.

    Example: w4s analyze out/demo/evaluation --only pools
    """
    from world4scorer.analysis import analyze as run
    from world4scorer.scene.store import open_scenes

    store = open_scenes(training) if training else None
    findings = run.analyze(evaluation, only or (), scenes, out, store, retrain, seeds, steps, overwrite)
    for name, finding in findings.items():
        if "lacking" in finding:
            print(f"{ANALYSES[name].title} was not run: {finding['lacking']}\n")
        else:
            _print_finding(finding)
    print(f"Tables and figures are in {out or evaluation / FOLDER}")


def _print_finding(finding: SavedFinding) -> None:
    lines = [[finding["title"], "ours", "95%", "the paper", ""]]
    for row in finding["rows"]:
        verdict = f"{row['claim']}: {row['verdict']}" if row["claim"] else ""
        lines.append([row["label"], *figures(row["value"], row["interval"]), row["paper"], verdict])
    print(table(lines))
    print_caveats(Caveats.of_result(finding))
    print(textwrap.fill(finding["method"], 120) + "\n")
