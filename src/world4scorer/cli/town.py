from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from world4scorer.cli.options import Overwrite, Workers


def town(
    out: Annotated[Path, Argument(help="A new folder for the data set.")],
    scenes: Annotated[int, Option(help="In all. A tenth each, up to 2,000, go to validation and to test.")] = 10_000,
    seed: Annotated[int, Option(min=0)] = 0,
    image_size: Annotated[tuple[int, int], Option(min=16, max=1920, help="Width and height.")] = (112, 64),
    left_hand: Annotated[bool, Option("--left-hand", help="Drive on the left.")] = False,
    workers: Workers = None,
    overwrite: Overwrite = False,
) -> None:
    """Generate a data set in the NAVSIM layout, with the splits town_train, town_validation and town_test.

    Example: w4s town out/town --scenes 10000 --seed 0
    """
    from world4scorer.town.dataset import TownPlan, make_towns

    plan = TownPlan.of(scenes, seed=seed, image_size=image_size, left_hand=left_hand)
    marker = make_towns(out, plan, workers, overwrite)
    print(f"{out}: {marker['scenes']:,} generated scenes in {marker['towns']} towns")
