from pathlib import Path
from typing import Annotated, Optional

from typer import Argument, Option

from world4scorer.cli.options import Partial
from world4scorer.cli.text import points, print_caveats, sub_scores, table


def compare(
    first: Annotated[Path, Argument(help="A result CSV, ours or the devkit's.")],
    second: Annotated[Path, Argument(help="Another, on the same scenes.")],
    logs: Annotated[Optional[Path], Option(help="The scene store, or a CSV with token and log_name.")] = None,
    most: Annotated[int, Option(min=0, help="How many of the scenes that moved most to list.")] = 10,
    partial: Partial = False,
) -> None:
    """Compare two result files scene by scene.

    Example: w4s compare before.csv after.csv --logs prepared/navtest
    """
    from world4scorer.evaluation import compare as comparing

    comparison = comparing.compare(first, second, logs, partial)
    rows = [["PDMS" if comparison.metric == "v1" else "EPDMS", "scenes", "first", "second", "difference [95%]"]]
    for name, mean in comparison.means.items():
        difference = points(mean.difference, mean.interval, "+")
        rows.append([name, f"{mean.scenes:,}", points(mean.first), points(mean.second), difference])
    print(table(rows))
    if comparison.by_log:
        print("Resampled by log.")
    else:
        print("Resampled by scene, which is too narrow; pass --logs to resample by log.")
    if comparison.left_out:
        print(f"PARTIAL: {comparison.left_out:,} scenes are missing or invalid in one of the files.")
    for path, caveats in zip((first, second), comparison.caveats):
        print_caveats(caveats, f"{path}: ")
    for name, mean in comparison.means.items():
        if mean.sub_scores:
            label = f"{name}: " if len(comparison.means) > 1 else ""
            print(label + sub_scores(mean.sub_scores, "+"))
    if not comparison.moved:
        print("No scene differs in its score.")
    elif most:
        moved = [[token, points(old), points(new), why] for token, old, new, why in comparison.moved[:most]]
        print(table([["moved most", "first", "second", "changed"], *moved]))
