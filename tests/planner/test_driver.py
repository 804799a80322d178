import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted import SETTINGS, TIMES_S, arc, follower, travel

from world4scorer import EgoState, InputError, Vehicle
from world4scorer.closed_loop.car import Car
from world4scorer.planner.controller import STOP, Controller
from world4scorer.planner.driver import Driver, DriverOptions
from world4scorer.planner.planner import Planner
from world4scorer.planner.route_reranking import route_cost
from world4scorer.scene.frames import world_from_ego
from world4scorer.scene.route import Route
from world4scorer.settings import make_settings

SKY = [np.full((64, 112, 3), (10, 10, 200), np.uint8)] * 4
AHEAD = Route([(0, 0), (200, 0)], ["", ""]).line[:, :2]


def left_turn():
    """60 m east, a quarter circle of radius 10 m, and north."""
    bend = arc(0.1, np.linspace(0, 5 * np.pi, 16))[:, :2] + (60, 0)
    return Route([(0, 0), *bend, (70, 80)], ["", *["left"] * 15, "", ""])


class Fixed:
    """Always the same pool: (plan, chance of no collision, progress) for each candidate."""

    def __init__(self, *pool):
        self.plans, self.seen = np.array([plan for plan, _, _ in pool], np.float32), []
        chances = np.array([[nc, 0.999, 0.999, 0.999, ep, 0.999, 0.999] for _, nc, ep in pool])
        self.logits = np.log(chances / (1 - chances)).astype(np.float32)

    def predict(self, images, status):
        self.seen.append((images, status))
        return self.plans[None], self.logits[None], self.logits[None]


def chosen(driver, network, pose=(0, 0, 0), time_us=0):
    plan = driver.plan(np.array(pose, float), EgoState(8.0, time_us=time_us), lambda: SKY)
    return next(k for k, candidate in enumerate(network.plans) if (candidate == plan).all())


def test_a_turn_is_announced_at_35_m_and_held_to_its_end():
    route, commands = left_turn(), {}
    for pose in route.line[:, :3]:
        route.advance(pose)
        commands[round(route.line[route.cursor, 3])] = route.command(pose), route.command(pose, retain=False)
    assert {kept for arc_m, (kept, _) in commands.items() if 25 < arc_m < 75} == {"left"}
    assert {kept for arc_m, (kept, _) in commands.items() if not 22 < arc_m < 77} == {"straight"}
    assert {plain for arc_m, (_, plain) in commands.items() if 25 < arc_m < 45} == {"straight"}


@given(st.tuples(st.floats(-1e5, 1e5), st.floats(-1e5, 1e5), st.floats(-3, 3)), st.floats(-3, 3))
def test_the_route_point_lies_20_m_on_in_any_frame_and_past_the_end(frame, left_m):
    route = Route(world_from_ego([(k, 0) for k in range(31)], frame), [""] * 31)
    route.advance(pose := world_from_ego((25, left_m, 0), frame))
    assert route.point(pose, 20) == pytest.approx((20, -left_m), abs=1e-6)


def test_the_cursor_does_not_jump_where_a_route_crosses_itself():
    route = Route([(0, 0), (80, 0), (80, 40), (40, 40), (40, -40)], [""] * 5)
    route.advance(pose := np.array([40.0, 0.6, 0.0]))
    assert route.point(pose, 20) == pytest.approx((20, -0.6), abs=1)
    with pytest.raises(InputError, match="finite points"):
        Route([(0, 0), (np.nan, 5)], ["", ""])


def test_route_cost_is_free_for_speed_detours_and_standing_but_not_for_a_wrong_turn():
    detour = arc(0, travel(8, 8))
    detour[3:, 1] = 3.6
    plans = np.array([arc(0, travel(16, 16)), detour, np.zeros((8, 3)), arc(0.08, travel(8, 8))])
    cost = route_cost(plans, AHEAD[:28])
    assert cost[:3].tolist() == [0, 0, 0]
    assert cost[3] > 10


@pytest.mark.parametrize(
    ("on_route_nc", "aids", "expected"),
    [(0.99, DriverOptions(), 1), (0.9, DriverOptions(), 0), (0.99, DriverOptions(True, False), 0)],
)
def test_route_reranking_never_picks_a_likelier_collision(on_route_nc, aids, expected):
    network = Fixed((arc(0.08, travel(8, 8)), 0.99, 0.9), (arc(0, travel(8, 8)), on_route_nc, 0.5))
    driver = Driver(Planner(network, SETTINGS), Route(AHEAD, [""] * len(AHEAD)), Vehicle(), aids)
    assert chosen(driver, network) == expected


@pytest.mark.parametrize(("smooth_nc", "expected"), [(0.99, 0), (0.8, 1)])
def test_inertia_never_picks_a_likelier_collision(smooth_nc, expected):
    cruise, brake = arc(0, travel(8, 8)), arc(0, travel(8, 0))
    network = Fixed((cruise, 0.99, 0.9), (brake, 0.99, 0.1))
    driver = Driver(Planner(network, SETTINGS), Route(AHEAD, [""] * len(AHEAD)), Vehicle())
    assert chosen(driver, network) == 0
    network.logits = Fixed((cruise, smooth_nc, 0.5), (brake, 0.99, 0.9)).logits
    assert chosen(driver, network, (4, 0, 0), 500_000) == expected


def test_it_plans_twice_a_second_and_never_creeps():
    network, car = Fixed((np.zeros((8, 3)), 0.99, 0.5)), Car(np.zeros(3), Vehicle())
    driver = Driver(Planner(network, SETTINGS), left_turn(), Vehicle())
    for _ in range(1000):
        car.tick(driver.step(car.pose, car.ego, lambda: SKY))
    assert (len(network.seen), car.pose.tolist()) == (100, [0, 0, 0])
    assert Controller(Vehicle()).control(car.pose, car.ego) == STOP


def test_frames_get_the_artefacts_of_the_training_images():
    noise = [np.random.default_rng(0).integers(256, size=(64, 112, 3), dtype=np.uint8)] * 4
    errors = []
    for quality in (0, 20):
        network = Fixed((np.zeros((8, 3)), 0.99, 0.5))
        planner = Planner(network, make_settings("tiny", "driving", jpeg_quality=quality))
        Driver(planner, left_turn(), Vehicle()).plan(np.zeros(3), EgoState(0.0), lambda: noise)
        errors.append(np.abs(network.seen[0][0][0, 0].astype(int) - noise[0][16:]).mean())
    assert errors[0] == 0
    assert errors[1] > 20
    assert make_settings("bench2drive").preset.jpeg_quality == 20


@pytest.mark.parametrize(("pedals", "steering"), [(1, 1), (0.6, 0.7), (1.7, 1.3)])
def test_the_controller_takes_a_turn_in_cars_that_respond_differently(pedals, steering):
    car, route, offsets = Car(np.zeros(3), Vehicle()), left_turn(), []
    driver = Driver(follower(), route, Vehicle())
    for _ in range(500):
        steer, throttle, brake = driver.step(car.pose, car.ego, lambda: SKY)
        car.tick(STOP._make((steer * steering, throttle * pedals, brake * pedals)))
        offsets.append(np.hypot(*(route.line[:, :2] - car.pose[:2]).T).min())
    assert max(offsets) < 1.6
    assert (car.pose[0], car.pose[2], car.speed_mps) == pytest.approx((70, np.pi / 2, 5), abs=0.2)


def test_the_controller_stops_where_the_plan_does():
    car, controller = Car(np.zeros(3), Vehicle()), Controller(Vehicle())
    car.speed_mps = 8.0
    controller.follow(arc(0, travel(8, 0)), car.pose, 0)
    for _ in range(80):
        car.tick(controller.control(car.pose, car.ego))
    assert car.speed_mps == 0
    assert car.pose[0] == pytest.approx(8, abs=1.2)


@pytest.mark.parametrize("grade", [0.1, -0.1])
def test_the_controller_holds_its_speed_on_a_slope_where_the_imu_reads_gravity(grade):
    car, controller = Car(np.zeros(3), Vehicle()), Controller(Vehicle())
    for tick in range(800):
        if tick % 10 == 0:
            controller.follow(
                arc(0, 8 * TIMES_S + (car.speed_mps - 8) * 3 * (1 - np.exp(-TIMES_S / 3))), car.pose, tick * 50_000
            )
        car.tick(
            controller.control(car.pose, car.ego)
        )  # The car's acceleration leaves out the slope, as an IMU's does.
        car.speed_mps -= 9.81 * grade / 20
    assert car.speed_mps == pytest.approx(8, abs=0.2)
