"""The kernels' geometry and filters, run uncompiled, against Shapely and SciPy."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import savgol_filter

from world4scorer.pdm import comfort, geometry
from world4scorer.scene.frames import box_corners
from world4scorer.scene.map import measure_line

seeds = st.integers(0, 2**32).map(np.random.default_rng)


def random_box(rng):
    (x, y, heading), size = rng.uniform(-5, 5, 3), rng.uniform(0.2, 7, 2)
    return (x, y, np.cos(heading), np.sin(heading), *size / 2), shapely.Polygon(box_corners((x, y, heading), *size))


@given(st.floats(-50, 50))
def test_sine_and_cosine(angle):
    assert geometry.sincos(angle) == pytest.approx((np.sin(angle), np.cos(angle)), abs=1e-14)


@given(seeds)
def test_boxes(rng):
    (a, a_shape), (b, b_shape) = random_box(rng), random_box(rng)
    assert geometry.boxes_touch(a, b) == a_shape.intersects(b_shape)
    assert geometry.box_gap(a, b) == pytest.approx(a_shape.distance(b_shape), abs=1e-12)


@given(seeds)
def test_a_box_and_a_polygon_with_a_hole(rng):
    shape = (
        shapely.Point(rng.uniform(-4, 4, 2))
        .buffer(rng.uniform(7, 14), 3)
        .difference(shapely.Point(0, 0).buffer(rng.uniform(0.1, 1.2)))
    )
    rings = [shapely.get_coordinates(ring) for ring in shapely.get_rings(shape)]
    vertices = np.concatenate([part for ring in rings for part in (ring, [(np.nan, np.nan)])])[:-1]
    for scale in (0.05, 1, 4):
        (x, y, cos, sin, length, width), _ = random_box(rng)
        box = (x * scale, y * scale, cos, sin, length * min(scale, 1), width * min(scale, 1))
        outline = shapely.Polygon([geometry.corner(box, k) for k in range(4)])
        assert geometry.polygon_gap(vertices, 0, len(vertices), box) == pytest.approx(
            shape.distance(outline), abs=1e-12
        )


@given(seeds, st.integers(2, 300))
def test_the_nearest_point_of_a_winding_line(rng, count):
    headings = rng.normal(0, 0.25, count).cumsum()
    points = (rng.choice([0, 0.25, 3], (count, 1)) * np.column_stack([np.cos(headings), np.sin(headings)])).cumsum(0)
    point, line = shapely.Point(rng.normal(points.mean(axis=0), 15)), shapely.LineString(points)
    distance, arc = geometry.nearest(measure_line(points), 0, count, point.x, point.y, np.inf)
    assert distance == pytest.approx(line.distance(point), abs=1e-9)
    assert arc == pytest.approx(line.project(point) if line.length else 0, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "window", "degree", "order"),
    [
        ("smooth_8", 8, 2, 0),
        ("slope_15", 15, 2, 1),
        ("smooth_all", 41, 2, 0),
        ("slope_all", 41, 2, 1),
        ("slope_5", 5, 2, 1),
        ("cubic_bend_5", 5, 3, 2),
        ("bend_5", 5, 2, 2),
    ],
)
def test_filters(name, window, degree, order):
    signals = np.random.default_rng(0).normal(size=(2, 55))
    getattr(comfort, f"_{name}")(signals, 0, 1)
    np.testing.assert_allclose(signals[1], savgol_filter(signals[0], window, degree, order, 0.1), atol=2e-8)
