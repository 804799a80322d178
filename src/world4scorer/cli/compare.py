from pathlib import Path
from typing import Annotated, Optional

from typer import Argument, Option

from world4scorer.cli.options import Partial
from world4scorer.cli.text import points, table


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

    found = comparing.compare(first, second, logs, partial, most)
    rows = [["PDMS" if found.metric == "v1" else "EPDMS", "scenes", "first", "second", "difference [95%]"]]
    for name, mean in found.means.items():
        rows.append(
            [
                name,
                f"{mean.scenes:,}",
                points(mean.first),
                points(mean.second),
                points(mean.difference, mean.interval, "+"),
            ]
        )
    if found.totals:
        rows.append(
            ["two-stage score", "", *map(points, found.totals), points(found.totals[1] - found.totals[0], sign="+")]
        )
    print(table(rows))
    print(
        "Resampled by log."
        if found.by_log
        else "Resampled by scene, which is too narrow; pass --logs to resample by log."
    )
    if found.left_out:
        print(f"PARTIAL: {found.left_out:,} scenes are missing or invalid in one of the files.")
    print("  ".join(f"{name} {points(change, sign='+')}" for name, change in found.sub_scores.items()))
    if found.moved:
        moved = [[token, points(old), points(new), why] for token, old, new, why in found.moved]
        print(table([["moved most", "first", "second", "changed"], *moved]))
