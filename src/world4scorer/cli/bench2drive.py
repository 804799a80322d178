import json
from pathlib import Path
from typing import Annotated, Optional

from typer import Argument, Option

from world4scorer.cli.text import driving, points


def summarise(
    results: Annotated[list[Path], Argument(help="Bench2Drive result files, or folders of them, of one evaluation.")],
    routes: Annotated[Optional[Path], Option(help="The routes' XML file, to name those that are missing.")] = None,
    logs: Annotated[Optional[Path], Option(help="The agent's SAVE_PATH, for comfort.")] = None,
    against: Annotated[Optional[Path], Option(help="Other results on the same routes, to compare with.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """Give Driving Score, success, efficiency, comfort and abilities. Missing routes count as failures.

    Example: w4s summarise results/ --routes bench2drive220.xml --logs saved/
    """
    from world4scorer.bench2drive import summary
    from world4scorer.bench2drive.records import read_evaluation, read_routes

    first = read_evaluation(results)
    due = read_routes(routes) if routes else first.due
    found = summary.summarise(first.records, due, logs or first.logs)
    if against:
        found["against"] = summary.lead(first.records, first.paired(read_evaluation([against])), due)
    print(json.dumps(found, indent=1) if as_json else driving(found))
    for key, lead in found["against"].items() if against and not as_json else ():
        print(f"Lead in {key.replace('_', ' ')} over {against}: {points(lead['lead'], lead['interval'], '+')}")


def carla_agent(
    file: Annotated[Path, Argument(help="The .py file to write, to give the leaderboard as its agent.")],
) -> None:
    """Write the CARLA leaderboard's agent, which drives through this installation.

    Example: w4s carla-agent team_code/w4s_agent.py
    """
    from world4scorer.bench2drive.server import write_agent

    write_agent(file)
    print(file)


def serve(run: Path) -> None:
    """Drive for the CARLA agent, which starts this command itself.

    Example: w4s serve runs/bench2drive
    """
    from world4scorer.bench2drive import server

    server.main(run)
