"""Plays the CARLA leaderboard for an agent file, with the real `carla` types, on the leaderboard's own Python.

The test sends it the route and then each tick's readings, pickled; it answers with the agent's controls.
"""

import enum
import importlib
import pickle
import sys
import types
from pathlib import Path

import carla
import numpy as np

RoadOption = enum.IntEnum("RoadOption", "LEFT RIGHT STRAIGHT LANEFOLLOW CHANGELANELEFT CHANGELANERIGHT")


class AutonomousAgent:
    def __init__(self, host, port, debug=False):
        self.track = None

    def set_global_plan(self, gps, world):
        self._global_plan, self._global_plan_world_coord = gps[::50], world[::50]

    def get_metric_info(self):
        vectors = {"acceleration": [0, 0, 0], "forward_vector": [1, 0, 0], "right_vector": [0, 1, 0]}
        return {**vectors, "angular_velocity": [0, 0, 0]}


def send(value):
    pickle.dump(value, sys.stdout.buffer)
    sys.stdout.buffer.flush()


def main(agent_file, config):
    base = types.ModuleType("autonomous_agent")
    base.AutonomousAgent, base.Track = AutonomousAgent, enum.Enum("Track", "SENSORS MAP")
    sys.modules.update({"leaderboard": base, "leaderboard.autoagents.autonomous_agent": base})
    sys.path.insert(0, str(Path(agent_file).parent))
    module = importlib.import_module(Path(agent_file).stem)
    agent = getattr(module, module.get_entry_point())("localhost", 2000, False)
    nodes = pickle.load(sys.stdin.buffer)
    agent.set_global_plan(
        [({"lat": lat, "lon": lon, "z": 0.0}, RoadOption(option)) for _, _, lat, lon, option in nodes],
        [(carla.Transform(carla.Location(x, y, 0.0)), RoadOption(option)) for x, y, _, _, option in nodes],
    )
    try:
        agent.setup(config)
        assert agent.track is base.Track.SENSORS
        send(agent.sensors())
        for frame, (time_s, readings) in enumerate(iter(lambda: pickle.load(sys.stdin.buffer), None)):
            if readings.pop("kill", False):
                agent._child.kill()
            data = {name: value if isinstance(value, dict) else np.array(value) for name, value in readings.items()}
            images = {name: value.reshape(64, 112, 4) for name, value in data.items() if name.startswith("rgb")}
            control = agent.run_step({name: (frame, value) for name, value in {**data, **images}.items()}, time_s)
            assert isinstance(control, carla.VehicleControl)
            send((control.steer, control.throttle, control.brake))
    finally:
        agent.destroy()


if __name__ == "__main__":
    main(*sys.argv[1:])
