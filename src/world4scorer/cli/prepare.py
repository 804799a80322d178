from pathlib import Path
from typing import Annotated, Optional

from typer import Argument, BadParameter, Option

from world4scorer.cli.options import Overwrite, Partial, Workers
from world4scorer.cli.text import origin
from world4scorer.jobs.cluster import place


def prepare(
    paths: Annotated[list[Path], Argument(metavar="[SOURCE] SCENES", help="SOURCE defaults to $OPENSCENE_DATA_ROOT.")],
    split: Annotated[Optional[str], Option(help="A split's name or YAML file. Default: every scene.")] = None,
    log: Annotated[Optional[list[str]], Option(help="Take only this log; repeat for more.")] = None,
    maps: Annotated[Optional[Path], Option(help="Default: SOURCE/maps, then $NUPLAN_MAPS_ROOT.")] = None,
    images: Annotated[Optional[Path], Option(help="Default: SOURCE/sensor_blobs/<data split>.")] = None,
    synthetic: Annotated[Optional[Path], Option(help="The folder that holds synthetic_scene_pickles.")] = None,
    devkit: Annotated[Optional[Path], Option(envvar="NAVSIM_DEVKIT_ROOT", help="Where to look up splits.")] = None,
    draw_cameras: Annotated[bool, Option("--draw-cameras", help="Draw the views instead of reading images.")] = False,
    cache: Annotated[bool, Option("--cache", help="SOURCE defaults to $NAVSIM_EXP_ROOT/metric_cache instead.")] = False,
    workers: Workers = None,
    partial: Partial = False,
    overwrite: Overwrite = False,
    data_root: Annotated[Optional[Path], Option(envvar="OPENSCENE_DATA_ROOT", hidden=True)] = None,
    exp_root: Annotated[Optional[Path], Option(envvar="NAVSIM_EXP_ROOT", hidden=True)] = None,
    maps_root: Annotated[Optional[Path], Option(envvar="NUPLAN_MAPS_ROOT", hidden=True)] = None,
) -> None:
    """Turn NAVSIM logs and maps, an official metric cache or Bench2Drive clips into a scene store.

    Example: w4s prepare /data/navsim prepared/navtest --split navtest
    """
    if len(paths) == 2:
        source: Optional[Path] = paths[0]
    elif cache:
        source = exp_root / "metric_cache" if exp_root else None
    else:
        source = data_root
    if source is None or len(paths) > 2:
        variable = "NAVSIM_EXP_ROOT" if cache else "OPENSCENE_DATA_ROOT"
        raise BadParameter(f"Give SOURCE and SCENES, or set {variable}.")
    from world4scorer.prepare import prepare as run
    from world4scorer.prepare import sources

    options = sources.Options(
        split=split,
        logs=log or (),
        maps=maps,
        images=images,
        synthetic=synthetic,
        devkit=devkit,
        default_maps=maps_root,
        draw_cameras=draw_cameras,
        partial=partial,
    )
    store = run.prepare(source, paths[-1], options, overwrite, workers)
    if place().rank == 0:
        print(f"{paths[-1]}: {origin(store.source, len(store))}")
