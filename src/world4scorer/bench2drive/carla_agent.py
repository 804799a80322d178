"""World4Scorer's agent for the CARLA leaderboard and Bench2Drive. Write a copy with `w4s carla-agent FILE.py`.

It runs on the leaderboard's Python, 3.7 or later, and imports nothing of World4Scorer: all driving is done in a child
process, from the cameras, GNSS, IMU and speedometer alone. The agent's config is the path of a trained run.
"""

from __future__ import annotations

import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

import carla
from leaderboard.autoagents.autonomous_agent import AutonomousAgent, Track

COMMAND = ["w4s"]


def get_entry_point() -> str:
    return "World4ScorerAgent"


class World4ScorerAgent(AutonomousAgent):
    _child: Any = None

    def set_global_plan(self, global_plan_gps: Any, global_plan_world_coord: Any) -> None:
        """Keep the whole route, since the base class keeps only a node in every 50 m."""
        super().set_global_plan(global_plan_gps, global_plan_world_coord)
        nodes = [(at.location.x, at.location.y, option.value) for at, option in global_plan_world_coord]
        self._route = {"nodes": nodes, "first_fix": [global_plan_gps[0][0][key] for key in ("lat", "lon")]}

    def setup(self, path_to_conf_file: str) -> None:
        # Bench2Drive appends "+" and a name for every route so far.
        run, *names = path_to_conf_file.split("+RouteScenario_")
        self.track = Track.SENSORS
        self._comfort_log: dict[int, Any] = {}
        self._log_path: Path | None = None
        if names and os.environ.get("SAVE_PATH"):
            self._log_path = Path(os.environ["SAVE_PATH"], "RouteScenario_" + names[-1], "metric_info.json")
        # The leaderboard's packages are for its Python, not for the child's.
        environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
        command = [*COMMAND, "serve", str(Path(run).absolute())]
        self._child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        self._sensors = self._ask(self._route)["sensors"]
        self._images_due = True

    def sensors(self) -> list[dict[str, Any]]:
        return self._sensors

    def run_step(self, input_data: dict[str, Any], timestamp: float) -> Any:
        cameras = [sensor["id"] for sensor in self._sensors if sensor["type"] == "sensor.camera.rgb"]
        images = [input_data[name][1] for name in cameras] if self._images_due else []
        speed = input_data["speed"][1]["speed"]
        readings = {
            "gnss": [float(value) for value in input_data["gnss"][1]],
            "imu": [float(value) for value in input_data["imu"][1]],
            "time_s": float(timestamp),
            "speed": None if speed is None else float(speed),
            "shapes": [image.shape for image in images],
        }
        answer = self._ask(readings, images)
        self._images_due = answer.pop("look_next")
        if self._log_path:  # This is the benchmark's record of the true motion. The driver never sees it.
            self._comfort_log[len(self._comfort_log)] = self.get_metric_info()
        return carla.VehicleControl(**answer)

    def destroy(self) -> None:
        if self._child is None:
            return
        if self._log_path and self._comfort_log:
            self._log_path.parent.mkdir(parents=True, exist_ok=True)
            self._log_path.with_suffix(".part").write_text(json.dumps(self._comfort_log))
            self._log_path.with_suffix(".part").replace(self._log_path)
        self._child.kill()
        self._child.communicate()
        self._child = None

    def _ask(self, message: dict[str, Any], images: Any = ()) -> Any:
        """Send a line of JSON and the images to the driver, and return its decoded answer."""
        with suppress(OSError):  # If the child has ended, the pipe breaks, and the empty answer says so.
            self._child.stdin.write(json.dumps(message).encode() + b"\n")
            for image in images:
                self._child.stdin.write(image.tobytes())
            self._child.stdin.flush()
        answer = self._child.stdout.readline()
        if not answer.endswith(b"\n"):
            raise RuntimeError(f"World4Scorer's driver ended with status {self._child.wait()}; see its message above.")
        return json.loads(answer)
