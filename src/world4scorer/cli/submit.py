from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from world4scorer.cli.options import TEAM_HELP, Plans, Scenes
from world4scorer.errors import InputError


def submit(
    plans: Plans,
    scenes: Scenes,
    team: Annotated[Path, Option(help=TEAM_HELP)],
    out: Annotated[Path, Option(help="The file to write.")] = Path("submission.pkl"),
) -> None:
    """Write plans as a submission.pkl for the leaderboard that the scenes belong to.

    Example: w4s submit plans.npz prepared/navtest --team team.json --out submission.pkl
    """
    from world4scorer.evaluation import submissions
    from world4scorer.evaluation.plans import load_plans
    from world4scorer.readers.submission import read_team
    from world4scorer.scene.store import open_scenes

    store, members = open_scenes(scenes), read_team(team)
    leaderboard = submissions.submit(out, store, load_plans(plans, store, list(store)), members)
    print(f"{out}: {len(store):,} plans for the {leaderboard} leaderboard")


def check(submission: Annotated[Path, Argument(help="A submission.pkl.")], scenes: Scenes) -> None:
    """Find what would make a submission fail on the leaderboard's server.

    Example: w4s check submission.pkl prepared/navtest
    """
    from world4scorer.evaluation.submissions import submission_faults
    from world4scorer.scene.store import open_scenes

    store = open_scenes(scenes)
    if faults := submission_faults(submission, store):
        raise InputError("\n  - ".join([f"{submission} would fail:", *faults]))
    print(f"{submission} is complete for these {len(store):,} scenes.")
