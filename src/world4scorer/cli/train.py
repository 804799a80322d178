from pathlib import Path
from typing import Annotated, Optional

from typer import Argument, Option

from world4scorer.cli.options import Changes, Overwrite, Partial, Recipe, Scenes, Steps


def train(
    scenes: Scenes,
    run: Annotated[Path, Argument(help="The folder to write. An unfinished run in it is resumed.")],
    preset: Annotated[str, Option(help="The planner's size: paper, town or tiny.")] = "paper",
    recipe: Recipe = None,
    steps: Steps = None,
    seed: Annotated[Optional[int], Option(min=0)] = None,
    changes: Changes = None,
    validation: Annotated[
        Optional[list[str]],
        Option(help="A log to hold out (repeatable), or none. Default: the split's list, or a tenth."),
    ] = None,
    partial: Partial = False,
    overwrite: Overwrite = False,
) -> None:
    """Train a planner, with every candidate labelled online by the exact scorer.

    Example: w4s train prepared/navtrain runs/paper --preset paper
    """
    from world4scorer.scene.store import open_scenes
    from world4scorer.settings import make_settings

    settings, store = make_settings(preset, recipe, changes or (), steps=steps, seed=seed), open_scenes(scenes)
    from world4scorer.training import run as training

    record = training.train(store, run, settings, validation or (), partial, overwrite)
    best = max((point["pdms"] for point in record["validation"]), default=None)
    print(
        f"{run}: the weights of step {record['chosen_step']:,}"
        + ("" if best is None else f", validation PDMS {best:.1f}")
    )
