from pathlib import Path
from typing import Annotated

from typer import Argument

from world4scorer.cli.options import Changes, Overwrite
from world4scorer.errors import InputError
from world4scorer.jobs.outputs import output_file


def export(
    run: Annotated[Path, Argument(help="A run's folder.")], file: Annotated[Path, Argument(help="The .onnx to write.")]
) -> None:
    """Write a planner as one ONNX file, which `Planner.load` runs without torch. Needs the extra `export`.

    Example: w4s export runs/paper planner.onnx
    """
    from world4scorer.planner.run_files import INDEX, WEIGHTS, read_run, run_caveats, trained_on_drawings

    if file.suffix.lower() != ".onnx":
        raise InputError(f"{file} must end in .onnx.")
    settings, record = read_run(run)
    target = output_file(file, [run / INDEX, run / WEIGHTS])
    from world4scorer.model.export import export_network
    from world4scorer.planner.networks import load_network
    from world4scorer.planner.onnx_network import metadata

    network = load_network(settings, run / WEIGHTS, "cpu", exact=True)
    export_network(network, metadata(settings, trained_on_drawings(record), run_caveats(record)), target)
    print(file)


def import_(
    checkpoint: Annotated[Path, Argument(help="The authors' NAVSIM checkpoint, such as w4s_navsim_ep23.ckpt.")],
    run: Annotated[Path, Argument(help="A new folder for it.")],
    changes: Changes = None,
    overwrite: Overwrite = False,
) -> None:
    """Turn the authors' checkpoint into a run, without running the file's pickled code.

    Example: w4s import w4s_navsim_ep23.ckpt runs/released
    """
    from world4scorer.planner.released import import_checkpoint
    from world4scorer.settings import make_settings

    released = import_checkpoint(checkpoint, run, make_settings("paper", None, changes or ()), overwrite)
    print(f"{run}: imported; the file's SHA-256 is {'' if released else 'not '}that of the released checkpoint")
