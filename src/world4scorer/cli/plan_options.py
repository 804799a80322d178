"""Arguments of the commands that read a user's plans."""

from pathlib import Path
from typing import Annotated, Optional

from typer import Argument, Option

PLANS_HELP = "Poses by token, as .npz, .json, .jsonl, .pkl or .pt; or a submission."
PlansFile = Annotated[Path, Argument(help=PLANS_HELP)]
Interval = Annotated[
    Optional[float], Option(min=0.001, help="Seconds between poses. Default: the file's; 0.5 for 8 poses, 0.1 for 40.")
]
AsGiven = Annotated[
    bool, Option("--as-given", help="Take plans that seem to follow another convention. The result says so.")
]
