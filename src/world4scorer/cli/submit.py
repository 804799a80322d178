from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from world4scorer.cli.options import TEAM_HELP, Scenes
from world4scorer.cli.plan_options import PLANS_HELP, AsGiven, Interval
from world4scorer.cli.text import print_caveats
from world4scorer.errors import InputError
from world4scorer.jobs.outputs import output_file
from world4scorer.scene.caveats import Caveats


def submit(
    plans: Annotated[list[Path], Argument(help=f"{PLANS_HELP} Several files are several seeds.")],
    scenes: Scenes,
    team: Annotated[Path, Option(help=TEAM_HELP)],
    out: Annotated[Path, Option(help="The file to write.")] = Path("submission.pkl"),
    interval: Interval = None,
    as_given: AsGiven = False,
) -> None:
    """Write plans as a submission.pkl for the leaderboard that the scenes belong to.

    Example: w4s submit plans.npz prepared/navtest --team team.json --out submission.pkl
    """
    from world4scorer.evaluation import submissions
    from world4scorer.evaluation.plans import PlanOptions, load_plans
    from world4scorer.formats.navsim_submission import read_team
    from world4scorer.scene.store import open_scenes

    store = open_scenes(scenes)
    members = read_team(team)
    target = output_file(out, [*plans, team, *store.files])
    seeds = []
    caveats = Caveats()
    for path in plans:
        loaded = load_plans(path, store, list(store), PlanOptions(interval_s=interval, as_given=as_given))
        if loaded.pool_size > 1:
            print(f"{path} holds pools, of which each first plan is taken.")
        seeds += loaded.chosen
        caveats |= loaded.caveats
    leaderboard = submissions.submit_seeds(target, store, seeds, members, caveats)
    each = f" in each of {len(seeds)} seeds" if len(seeds) > 1 else ""
    print(f"{out}: {len(store):,} plans{each} for the {leaderboard} leaderboard")
    print_caveats(caveats)


def check(
    submission: Annotated[Path, Argument(help="A submission.pkl.")], scenes: Scenes, as_given: AsGiven = False
) -> None:
    """Find what would make a submission fail on the leaderboard's server.

    Example: w4s check submission.pkl prepared/navtest
    """
    from world4scorer.evaluation.submissions import check_submission
    from world4scorer.scene.store import open_scenes

    store = open_scenes(scenes)
    faults, caveats = check_submission(submission, store, as_given)
    print_caveats(caveats)
    if faults:
        raise InputError("\n  - ".join([f"{submission} would fail:", *faults]))
    print(f"{submission} is complete for these {len(store):,} scenes.")
