from pathlib import Path
from typing import Annotated, Optional

from typer import Option

from world4scorer.cli.options import Changes, Overwrite
from world4scorer.cli.text import manipulation


def cube(
    out: Annotated[Path, Option(help="The folder to write. An interrupted run in it is resumed.")] = Path("out/cube"),
    preset: Annotated[str, Option(help="cpu (states), pixels (a short run), or for a GPU, gpu or paper.")] = "cpu",
    seed: Annotated[int, Option(min=0, help="Of the demonstrations and of training.")] = 0,
    checkpoint: Annotated[Optional[Path], Option(help="A folder with LeWM's weights.pt and config.json.")] = None,
    dataset: Annotated[Optional[Path], Option(help="LeWM's HDF5 data set, in place of new demonstrations.")] = None,
    changes: Changes = None,
    overwrite: Overwrite = False,
) -> None:
    """Add an outcome score to the LeWM planner on OGBench-Cube, and measure the gain. Needs the extra `cube`.

    Example: w4s cube --out out/cube
    """
    from world4scorer.cube.settings import cube_settings

    settings = cube_settings(preset, changes or (), seed=seed)
    from world4scorer.cube.experiment import run_cube
    from world4scorer.report.page import write_report

    print(manipulation(run_cube(out, settings, checkpoint, dataset, overwrite)))
    write_report(out, out / "report.html")
    print(f"Open {out / 'report.html'}")
