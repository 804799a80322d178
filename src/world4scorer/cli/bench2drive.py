import json
from pathlib import Path
from typing import Annotated, Any, Optional

from typer import Argument, Option

from world4scorer.cli.text import driving, points, print_caveats
from world4scorer.jobs.outputs import output_file


def summarise(
    results: Annotated[list[Path], Argument(help="Bench2Drive result files, or folders of them, of one evaluation.")],
    routes: Annotated[Optional[Path], Option(help="The routes that count: an XML file, or a folder of them.")] = None,
    logs: Annotated[Optional[Path], Option(help="The agent's SAVE_PATH, for comfort.")] = None,
    against: Annotated[Optional[Path], Option(help="Other results on the same routes, to compare with.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """Give Driving Score, success, efficiency, comfort and abilities. Missing routes count as failures.

    Example: w4s summarise results/ --routes bench2drive_0.0.4_val.xml --logs saved/
    """
    from world4scorer.bench2drive import summary
    from world4scorer.bench2drive.records import read_evaluation, read_routes

    whole = read_evaluation(results)
    ours = whole.within(read_routes(routes), routes) if routes else whole
    figures: dict[str, Any] = {
        **summary.summarise(ours.records, ours.due, logs or ours.logs),
        "left_out": len(whole.records) - len(ours.records),
        "caveats": ours.caveats.to_json(),
    }
    if against:
        theirs = read_evaluation([against])
        if routes:
            theirs = theirs.within(read_routes(routes), routes)
        ours.check_paired(theirs)
        figures["against"] = summary.lead(ours.records, theirs.records, ours.due)
        figures["against_missing"] = figures["routes"] - len(theirs.routes())
        figures["against_caveats"] = theirs.caveats.to_json()
    if as_json:
        print(json.dumps(figures, indent=1))
        return

    print(driving(figures))
    print_caveats(ours.caveats)
    fewest, most = figures["repetitions"]
    if most > 1:
        count = most if fewest == most else f"{fewest} to {most}"
        print(f"Each route is the mean of its {count} repetitions.")
    if figures["left_out"]:
        print(f"Records left out, since {routes} does not list their routes: {figures['left_out']}")
    if against:
        for key, lead in figures["against"].items():
            print(f"Lead in {key.replace('_', ' ')} over {against}: {points(lead['lead'], lead['interval'], '+')}")
        print_caveats(theirs.caveats, f"{against}: ")
        if figures["against_missing"]:
            print(f"Routes MISSING from {against}, counted as failures: {figures['against_missing']}")


def carla_agent(
    file: Annotated[Path, Argument(help="The .py file to write, to give the leaderboard as its agent.")],
) -> None:
    """Write the CARLA leaderboard's agent, which drives through this installation.

    Example: w4s carla-agent team_code/w4s_agent.py
    """
    from world4scorer.bench2drive.server import write_agent

    write_agent(output_file(file))
    print(file)


def serve(run: Path) -> None:
    """Drive for the CARLA agent, which starts this command itself.

    Example: w4s serve runs/bench2drive
    """
    from world4scorer.bench2drive import server

    server.main(run)
