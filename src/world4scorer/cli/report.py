from pathlib import Path
from typing import Annotated, Optional

from typer import Argument, Option

from world4scorer.errors import InputError
from world4scorer.jobs.outputs import output_file


def report(
    evaluation: Annotated[Path, Argument(help="A folder written by `w4s evaluate`, `drive` or `cube`.")],
    out: Annotated[Optional[Path], Option(help="Default: report.html in that folder.")] = None,
    token: Annotated[Optional[list[str]], Option(help="Show this scene instead of the worst; repeatable.")] = None,
    scenes: Annotated[Optional[Path], Option(help="The scene store, if it has moved since.")] = None,
    drive: Annotated[Optional[list[Path]], Option(help="Add the routes of a `w4s drive` folder; repeatable.")] = None,
) -> None:
    """Write one self-contained HTML page: scores, curves, a scene browser, analyses and routes.

    Example: w4s report out/navtest
    """
    from world4scorer.report.page import write_report

    out = out or evaluation / "report.html"
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out is {out}; it must name an .html file.")
    write_report(evaluation, output_file(out), token or (), scenes, drive or ())
    print(out)
