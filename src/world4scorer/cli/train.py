import sys
from pathlib import Path
from typing import Annotated, Optional

from typer import Argument, Option

from world4scorer.cli.options import Changes, Overwrite, Partial, Recipe, Scenes, Steps, Task
from world4scorer.jobs.cluster import place


def train(
    scenes: Scenes,
    run: Annotated[Path, Argument(help="The folder to write. An unfinished run in it is resumed.")],
    preset: Annotated[str, Option(help="The planner's size: paper, fast, bench2drive, small, town or tiny.")] = "paper",
    recipe: Recipe = None,
    task: Task = None,
    steps: Steps = None,
    seed: Annotated[Optional[int], Option(min=0)] = None,
    changes: Changes = None,
    validation: Annotated[
        Optional[list[str]],
        Option(help="A validation log (repeatable), or none. Default: the split's list, or a tenth."),
    ] = None,
    hold_out: Annotated[
        bool, Option("--hold-out", help="With preset paper, do not train on the validation logs.")
    ] = False,
    bank: Annotated[
        Optional[Path], Option(help="The authors' bank (pickle or packed folder), in place of ours.")
    ] = None,
    future_targets: Annotated[
        Optional[Path], Option(help="The authors' file of future targets, in place of the teacher's.")
    ] = None,
    device: Annotated[
        Optional[str], Option(help="cpu, cuda or mps. Default: all visible GPUs, or the CPU for a small preset.")
    ] = None,
    start: Annotated[
        Optional[Path], Option(help="Begin with this run's weights; a route point and heads may be added.")
    ] = None,
    partial: Partial = False,
    overwrite: Overwrite = False,
) -> None:
    """Train a planner, with every candidate labelled online by the exact scorer.

    Example: w4s train prepared/navtrain runs/paper --preset paper
    """
    from world4scorer.scene.store import open_scenes
    from world4scorer.settings import make_settings

    settings = make_settings(
        preset,
        recipe,
        changes or (),
        task=task,
        steps=steps,
        seed=seed,
        train_on_validation=False if hold_out else None,
        bank_file=str(bank.absolute()) if bank else None,
        future_file=str(future_targets.absolute()) if future_targets else None,
    )
    store = open_scenes(scenes)
    # Importing torch takes seconds, so a wrong setting or store is refused first.
    from world4scorer.training import run as training
    from world4scorer.training.hardware import choose_device
    from world4scorer.training.launch import launch, processes_to_start

    processes = processes_to_start(choose_device(settings.preset, device), settings.preset.batch)
    if processes > 1:
        sys.exit(launch(sys.argv[1:], processes))
    record = training.train(store, run, settings, validation or (), partial, overwrite, start=start, device=device)
    if place().rank:
        return
    summary = f"{run}: the weights of step {record['chosen_step']:,}"
    for point in record["validation"]:
        if point["step"] == record["chosen_step"]:
            summary += f", validation PDMS {point['pdms']:.1f}"
    print(summary)
