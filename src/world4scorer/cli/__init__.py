"""`w4s`: one thin module per command, each importing its heavy parts only when it runs."""

import errno
import functools
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

import typer

from world4scorer.cli.analyze import analyze
from world4scorer.cli.bench2drive import carla_agent, serve, summarise
from world4scorer.cli.compare import compare
from world4scorer.cli.cube import cube
from world4scorer.cli.demo import demo
from world4scorer.cli.doctor import doctor
from world4scorer.cli.drive import drive, visit
from world4scorer.cli.evaluate import evaluate
from world4scorer.cli.export import export, import_
from world4scorer.cli.prepare import prepare
from world4scorer.cli.report import report
from world4scorer.cli.score import explain, score
from world4scorer.cli.submit import check, submit
from world4scorer.cli.town import town
from world4scorer.cli.train import train
from world4scorer.errors import InputError
from world4scorer.jobs.outputs import Interrupted

_EXTRAS = {
    **dict.fromkeys(("onnx", "onnxruntime", "onnxscript"), "export"),
    **dict.fromkeys(("h5py", "hdf5plugin", "mujoco", "ogbench"), "cube"),
}
app = typer.Typer(
    help="World4Scorer: train, evaluate and score driving planners on NAVSIM.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _explain_interrupt(command: Callable[..., None]) -> Callable[..., None]:
    """Typer would end on Ctrl-C without a word, before `main` could say anything."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        try:
            command(**arguments)
        except Interrupted:
            print("\nInterrupted. Run the same command to resume.", file=sys.stderr)
            raise typer.Exit(130) from None

    return run


for command in (
    *(demo, doctor, prepare, train, evaluate, report, score, explain, compare, submit, check, export, import_, town),
    *(analyze, drive, visit, summarise, carla_agent, serve, cube),
):
    name = command.__name__.rstrip("_").replace("_", "-")
    app.command(name, hidden=command is serve)(_explain_interrupt(command))


def main() -> None:
    # By default torch's idle threads spin for so long that a small network crawls as soon as a core is shared.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    # Apple's GPU lacks a few of torch's operations, which then run on the CPU instead of raising.
    os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app()
    except (InputError, OSError) as error:
        # torch puts a loader worker's whole traceback in front of its message.
        message = str(error).rpartition("InputError: ")[2].strip()
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            message += ". Make room, and run the same command to resume."
        sys.exit(f"Error: {message}")
    except MemoryError as error:
        sys.exit(f"Error: out of memory. {error}")
    except ModuleNotFoundError as error:
        extra = _EXTRAS.get(str(error.name).partition(".")[0])
        advice = f" Install the extra `{extra}`: in a clone, pip install '.[{extra}]'" if extra else ""
        sys.exit(f"Error: this command needs the package {error.name}, which is not installed.{advice}")
