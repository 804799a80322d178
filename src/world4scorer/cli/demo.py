from pathlib import Path
from typing import Annotated, Optional

from typer import Option

from world4scorer.cli.options import Changes, Overwrite, Steps
from world4scorer.cli.text import evaluation
from world4scorer.errors import InputError

SCENES = {"tiny": 14_000, "town": 60_000}


def demo(
    out: Annotated[Path, Option(help="The folder to write. An interrupted demo in it is resumed.")] = Path("out/demo"),
    seed: Annotated[int, Option(min=0, help="Of the towns and of training.")] = 0,
    preset: Annotated[str, Option(help="tiny takes minutes on two cores, town about an hour.")] = "tiny",
    recipe: Annotated[str, Option(help="The method: spatial is ours, paper the paper's.")] = "spatial",
    scenes: Annotated[Optional[int], Option(help="How many to generate. Default: the preset's.")] = None,
    steps: Steps = None,
    changes: Changes = None,
    overwrite: Overwrite = False,
) -> None:
    """Run the whole method on the built-in town, with no data set and no GPU, and write a report.

    Example: w4s demo --out out/demo
    """
    from world4scorer.settings import make_settings

    if preset not in SCENES:
        raise InputError(f"The demo's presets are {' and '.join(SCENES)}, not {preset!r}.")
    settings = make_settings(preset, recipe, changes or (), seed=seed, steps=steps)
    from world4scorer.demo import run_demo

    results = run_demo(out, settings, scenes or SCENES[preset], overwrite)
    print(evaluation(results))
    print(f"These are scores in generated towns, not on NAVSIM. Open {out / 'report.html'}")
