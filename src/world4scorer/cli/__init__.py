"""`w4s`: one thin module per command, each importing its heavy parts only when it runs."""

import sys
import warnings

import typer

from world4scorer.errors import InputError

app = typer.Typer(
    help="World4Scorer: train, evaluate and score driving planners on NAVSIM.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in ():
    app.command()(command)


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app()
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")
