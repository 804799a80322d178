"""One numbered route, from building its town to its result record."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from world4scorer.bench2drive.records import Record, route_id
from world4scorer.closed_loop.course import find_course
from world4scorer.closed_loop.hazards import HAZARDS
from world4scorer.closed_loop.referee import Referee
from world4scorer.closed_loop.world import World, open_world
from world4scorer.planner.controller import TICK_S, Control
from world4scorer.scene.observation import Vehicle

TOWNS = ("train", "validation", "test")
_STREAM = 6  # It keeps these towns apart from those of `w4s town`, whatever the seeds.


class Episode(NamedTuple):
    """These three decide the town, the route, the traffic and the hazard."""

    towns: str
    seed: int
    number: int

    @property
    def hazard(self) -> str:
        return list(HAZARDS)[self.number % len(HAZARDS)]

    @property
    def town(self) -> str:
        return f"route{self.seed}_{self.towns}_{self.number:05d}"

    def generator(self, purpose: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.seed, TOWNS.index(self.towns), self.number, _STREAM, purpose])

    @contextmanager
    def world(self, vehicle: Vehicle | None = None) -> Iterator[World]:
        rng = self.generator()
        hazard = HAZARDS[self.hazard]
        with tempfile.TemporaryDirectory() as folder:
            course = find_course(Path(folder), rng, hazard.suits)
            with open_world(course, vehicle or Vehicle(), rng) as world:
                world.begin(hazard.stage(world, rng))
                yield world

    def drive(self, world: World, step: Callable[[], Control]) -> tuple[Record, Referee]:
        """Apply `step`'s control on every tick until the route ends."""
        referee = Referee(world)
        start = time.perf_counter()
        while not referee.status:
            world.tick(step())
            referee.watch()
        record: Record = {
            "route_id": route_id(self.number),
            "scenario_name": f"{self.hazard}_1",
            "weather_id": "0",
            "save_name": route_id(self.number),
            **referee.verdict(),
            "meta": {
                "route_length": round(referee.length_m, 3),
                "duration_game": round(world.car.ticks * TICK_S, 3),
                "duration_system": round(time.perf_counter() - start, 3),
            },
            "town_name": self.town,
        }
        return record, referee
