"""Arguments that several commands share."""

from enum import Enum
from pathlib import Path
from typing import Annotated, Optional

from typer import Argument, Option


class Metric(str, Enum):
    v1 = "v1"
    v2 = "v2"


class Traffic(str, Enum):
    replay = "replay"
    reactive = "reactive"


Scenes = Annotated[Path, Argument(help="A scene store, as written by `w4s prepare`.")]
MetricOption = Annotated[Metric, Option(help="v1 is PDMS, v2 is EPDMS.")]
TrafficOption = Annotated[
    Optional[Traffic], Option(help="v2 only. Default: reactive for two-stage splits, else replay.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace other work in the output folder.")]
Workers = Annotated[Optional[int], Option(min=1, help="Default: all cores.")]
Partial = Annotated[bool, Option("--partial", help="Go on without what is missing, and count it beside the result.")]
TEAM_HELP = "A JSON file with team_name, authors, email, institution and 'country / region'."
Recipe = Annotated[
    Optional[str], Option(help="The method: paper, spatial, or driving (paper with that task). Default: the preset's.")
]
Task = Annotated[Optional[str], Option(help="driving: add the route point and the labels that a closed loop needs.")]
Steps = Annotated[Optional[int], Option(min=1, help="Default: the preset's budget.")]
Changes = Annotated[Optional[list[str]], Option("--set", help="Any setting, as name=value; repeatable.")]
