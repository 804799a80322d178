from enum import Enum
from pathlib import Path
from typing import Annotated, Optional

from typer import Argument, Option

from world4scorer.cli.options import Overwrite, Workers
from world4scorer.cli.text import driving, origin, print_caveats
from world4scorer.scene.caveats import Caveats

DriverName = Annotated[str, Argument(help="A run's folder, an exported planner, or `expert`.")]
Seed = Annotated[int, Option(min=0, help="Of the towns, routes and traffic.")]


class Towns(str, Enum):
    test = "test"
    validation = "validation"


def drive(
    run: DriverName,
    out: Annotated[Path, Option(help="The folder to write. Routes already in it are kept.")],
    routes: Annotated[int, Option(help="How many, each in a town of its own.")] = 100,
    towns: Annotated[Towns, Option(help="Choose settings in the validation towns.")] = Towns.test,
    seed: Seed = 0,
    video: Annotated[bool, Option("--video", help="Also write an MP4 of each route.")] = False,
    command_retention: bool = True,
    route_reranking: bool = True,
    inertial_reranking: bool = True,
    workers: Workers = None,
    overwrite: Overwrite = False,
) -> None:
    """Drive routes with staged hazards through held-out towns, and score them by Bench2Drive's rules.

    Example: w4s drive out/demo/run --out out/drive --routes 20
    """
    from world4scorer.closed_loop.drive import drive as drive_routes
    from world4scorer.planner.driver import DriverOptions

    driver_options = DriverOptions(command_retention, route_reranking, inertial_reranking)
    results = drive_routes(run, out, routes, towns.value, seed, driver_options, video, workers, overwrite)
    print(driving(results["summary"]))
    print_caveats(Caveats.of_result(results))
    print(f"These routes are in generated towns, not in CARLA. For pictures: w4s report {out}")


def visit(
    run: DriverName,
    scenes: Annotated[Path, Argument(help="The scene store to write.")],
    routes: Annotated[int, Option(help="How many. Each gives about 70 scenes.")] = 400,
    add: Annotated[Optional[Path], Option(help="An earlier round's store, whose scenes are included.")] = None,
    seed: Seed = 0,
    workers: Workers = None,
    overwrite: Overwrite = False,
) -> None:
    """Let a planner drive in training towns, and store the states that it visits as scenes to train on.

    Example: w4s visit out/demo/run prepared/visited
    """
    from world4scorer.closed_loop.drive import visit_towns
    from world4scorer.scene.store import open_scenes

    earlier = open_scenes(add) if add else None
    store = visit_towns(run, scenes, routes, seed, earlier, workers, overwrite)
    print(f"{scenes}: {origin(store.source, len(store))}")
