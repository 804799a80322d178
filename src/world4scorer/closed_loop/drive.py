"""`w4s drive` and `w4s visit`: many routes, on all cores, each saved as it ends."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, TypeVar

from world4scorer.bench2drive.comfort import LOG
from world4scorer.bench2drive.records import Record, route_id
from world4scorer.bench2drive.summary import merged, summarise
from world4scorer.closed_loop.episode import TOWNS, Episode
from world4scorer.closed_loop.expert import Expert
from world4scorer.closed_loop.folder import (
    DRIVE,
    FORMAT,
    INDEX,
    ROUTE,
    ROUTE_FORMAT,
    VERSION,
    VIDEO,
    DriveJob,
    DrivenRoute,
    DriveResults,
    drive_files,
    read_route,
)
from world4scorer.closed_loop.pilot import Pilot
from world4scorer.closed_loop.trace import Trace
from world4scorer.closed_loop.video import filming
from world4scorer.closed_loop.visits import visit
from world4scorer.closed_loop.world import World
from world4scorer.errors import InputError
from world4scorer.jobs.files import write_document
from world4scorer.jobs.outputs import open_output
from world4scorer.jobs.progress import note
from world4scorer.jobs.workers import map_with_progress
from world4scorer.model.precision import best_device, half_type, torch_threads
from world4scorer.planner.controller import Control
from world4scorer.planner.driver import DriverOptions
from world4scorer.planner.planner import Planner
from world4scorer.planner.run_files import INDEX as RUN_INDEX
from world4scorer.planner.run_files import weights_digest
from world4scorer.prepare.sources import TOWN_SOURCE
from world4scorer.scene.caveats import NO_CAVEATS, Caveats
from world4scorer.scene.store import INDEX as STORE_INDEX
from world4scorer.scene.store import STORE, SceneStore, join_stores, save_scenes
from world4scorer.town import TOWN_VERSION

EXPERT = "expert"
MAX_ROUTES = 100_000
T = TypeVar("T")


class _Identity(TypedDict):
    """The part of a job that says who drives."""

    weights: str
    settings: Mapping[str, Any]
    precision: str


@dataclass(frozen=True)
class _DriverSource:
    """Where each route gets its driver. It pickles as a path, from which the route loads the planner anew."""

    run: Path | None  # None for the expert.
    driver_options: DriverOptions
    digest: str
    settings: Mapping[str, Any]  # They weight the scores and re-rank, so they decide a drive as the weights do.
    large: bool  # A ViT takes the GPU, or all cores, from one process.
    caveats: Caveats = NO_CAVEATS

    @classmethod
    def of(cls, run: str | Path, driver_options: DriverOptions) -> _DriverSource:
        if str(run) == EXPERT and not (Path(run) / RUN_INDEX).exists():
            return cls(None, driver_options, EXPERT, {}, False)
        if not Path(run).exists():
            raise InputError(f"{run} is neither a run's folder, an exported planner nor `{EXPERT}`.")
        planner = Planner.load(run, device="cpu")
        large = planner.settings.preset.encoder_kind.is_large
        return cls(
            Path(run), driver_options, weights_digest(Path(run)), planner.settings.changes(), large, planner.caveats
        )

    @property
    def identity(self) -> _Identity:
        """A large planner computes in the precision that its device has. All others use float32 on a CPU."""
        precision = half_type(best_device()) if self.large else None
        return {"weights": self.digest, "settings": self.settings, "precision": str(precision or "float32")}

    @property
    def inputs(self) -> list[Path]:
        return [self.run] if self.run else []

    @contextmanager
    def pilot(self, world: World) -> Iterator[Pilot | None]:
        """Yields None if the expert drives."""
        if not self.run:
            yield None
            return
        with torch_threads(None if self.large else 1):  # One thread also drives alike on any number of cores.
            planner = Planner.load(self.run, device=None if self.large else "cpu")
            if (weights_digest(self.run), planner.settings.changes()) != (self.digest, self.settings):
                raise InputError(f"{self.run} has changed during the drive. Wait until its training has ended.")
            yield Pilot(world, planner, self.driver_options)

    def on_each(self, job: Callable[[Episode], T], episodes: Sequence[Episode], workers: int | None) -> list[T]:
        return list(map_with_progress(job, episodes, "Driving", 1 if self.large else workers))


def drive(
    run: str | Path,
    out: Path,
    routes: int = 100,
    towns: str = "test",
    seed: int = 0,
    driver_options: DriverOptions | None = None,
    video: bool = False,
    workers: int | None = None,
    overwrite: bool = False,
) -> DriveResults:
    """Drive, or resume, the first `routes` routes. Returns `results.json`."""
    source = _DriverSource.of(run, driver_options or DriverOptions())
    episodes = _episodes(towns, seed, routes)
    job: DriveJob = {
        **source.identity,
        "town_version": TOWN_VERSION,
        "towns": towns,
        "seed": seed,
        "aids": source.driver_options._asdict(),
    }
    with open_output(out, DRIVE, job, drive_files(video), overwrite, source.inputs):
        records = source.on_each(partial(_drive_route, source, out, video), episodes, workers)
        due = {route_id(episode.number): episode.hazard for episode in episodes}
        summary = summarise({record["route_id"]: record for record in records}, due, out)
        results: DriveResults = {
            **merged(records, summary),
            "source": TOWN_SOURCE,
            "driver": Path(run).absolute().name,
            "job": job,
            "routes": due,
            "summary": summary,
            "caveats": source.caveats.to_json(),
        }
        write_document(out / INDEX, FORMAT, VERSION, results)
    return results


def visit_towns(
    run: str | Path,
    out: Path,
    routes: int,
    seed: int = 0,
    earlier: SceneStore | None = None,
    workers: int | None = None,
    overwrite: bool = False,
) -> SceneStore:
    """A round of DAgger: store the states that a planner visits in training towns, with the scenes of `earlier`."""
    source = _DriverSource.of(run, DriverOptions())
    episodes = _episodes("train", seed, routes)
    job = {
        **source.identity,
        "seed": seed,
        "routes": routes,
        "earlier": earlier and earlier.digest,
        "town_version": TOWN_VERSION,
        "selection of earlier scenes": earlier and earlier.content_digest,
    }
    earlier_stores = []
    if earlier:
        _check_earlier_round(earlier, episodes[0])
        earlier_stores.append(earlier.path)
    parts = out / ".routes"
    inputs = [*source.inputs, *earlier_stores]
    with open_output(out, STORE, job, [STORE_INDEX, parts.name], overwrite, inputs, keep=[STORE_INDEX]) as output:
        if output.finished:
            note(f"{out} is up to date.")
        else:
            route_stores = source.on_each(partial(_visit_route, source, parts), episodes, workers)
            stores = [*earlier_stores, *filter(None, route_stores)]
            join_stores(stores, out, {"kind": TOWN_SOURCE, "cameras": "drawn"})
    shutil.rmtree(parts, ignore_errors=True)
    return SceneStore(out)


def _check_earlier_round(earlier: SceneStore, first: Episode) -> None:
    if earlier.source["kind"] != TOWN_SOURCE or any(log.split for log in earlier.logs):
        raise InputError(f"{earlier.path} was not written by `w4s visit`.")
    if any(log.name == first.town for log in earlier.logs):
        raise InputError(f"{earlier.path} already has the routes of seed {first.seed}. Pass another --seed.")


def _episodes(towns: str, seed: int, count: int) -> list[Episode]:
    if towns not in TOWNS or not 1 <= count <= MAX_ROUTES:
        raise InputError(f"Choose 1 to {MAX_ROUTES:,} routes in {', '.join(TOWNS)} towns, not {count:,} in {towns!r}.")
    return [Episode(towns, seed, number) for number in range(count)]


def _drive_route(source: _DriverSource, out: Path, video: bool, episode: Episode) -> Record:
    folder = out / route_id(episode.number)
    if not (folder / ROUTE).exists() or (video and not (folder / VIDEO).exists()):
        with episode.world() as world, source.pilot(world) as pilot, ExitStack() as stack:
            driver = pilot or Expert(world)
            trace = Trace(world)
            film = stack.enter_context(filming(world, folder / VIDEO, episode.hazard)) if video else None

            def step() -> Control:
                control = driver.step()
                trace.note()
                if film:
                    film(driver.controller.path)
                return control

            record, referee = episode.drive(world, step)
        trace.write_comfort_log(folder / LOG)
        write_document(
            folder / ROUTE, ROUTE_FORMAT, VERSION, DrivenRoute(record=record, picture=trace.picture(referee))
        )
    return read_route(folder)["record"]


def _visit_route(source: _DriverSource, parts: Path, episode: Episode) -> Path | None:
    folder = parts / str(episode.number)
    if not (folder / STORE_INDEX).exists():
        with episode.world() as world, source.pilot(world) as pilot:
            scenes = visit(episode, world, pilot)
        if not scenes:
            return None
        save_scenes(scenes, folder, overwrite=True)  # A killed process may have left half of it.
    return folder
