import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

from world4scorer.errors import InputError
from world4scorer.scene.grid import holds, locate
from world4scorer.scene.map import ROADBLOCK
from world4scorer.scene.map_builder import Feature, Shapes, build_map


@njit
def holders(road_map, points):
    inside = np.zeros((len(road_map.polygons), len(points)), np.bool_)
    for k in range(len(points)):
        first, stop, bit = locate(road_map, points[k, 0], points[k, 1])
        for entry in road_map.entries[first:stop]:
            inside[entry.polygon, k] = holds(road_map, entry, bit, points[k, 0], points[k, 1])
    return inside


def assert_as_shapely(shapes, points):
    road_map = build_map([Feature(ROADBLOCK, k, shape) for k, shape in enumerate(shapes)])
    np.testing.assert_array_equal(holders(road_map, points), [shapely.contains_xy(shape, points) for shape in shapes])
    assert shapely.equals(Shapes(road_map)[range(len(shapes))], shapes).all()


@given(st.integers(0, 2**32), st.sampled_from([(0.0, 0.0), (664_400.0, 3_997_600.0), (-90.0, -70.0)]))
def test_ragged_polygons_with_holes(seed, origin):
    rng, shapes = np.random.default_rng(seed), []
    for _ in range(3):
        angles, centre = np.linspace(0, 2 * np.pi, 30)[:-1], origin + rng.uniform(-20, 20, 2)
        outline = centre + rng.uniform(6, 45, (29, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
        shapes.append(shapely.Polygon(outline).difference(shapely.Point(centre).buffer(3)))
    corners = shapely.get_coordinates(shapes)
    near = (corners[:-1] + corners[1:]) / 2 + rng.normal(0, 1e-4, (len(corners) - 1, 2))
    far = [(1e12, 0), (-1e12, 1e12), (np.nan, 0)]
    assert_as_shapely(shapes, np.concatenate([origin + rng.uniform(-80, 80, (3000, 2)), corners, near, far]))


def test_borders_on_round_numbers_are_outside():
    shapes = [shapely.box(0, 0, 8, 4), shapely.box(8, 0, 64, 4) | shapely.box(70, 0, 72, 2)]
    assert_as_shapely(shapes, np.mgrid[-1:74:0.25, -1:5:0.25].reshape(2, -1).T.copy())


def test_a_map_past_the_size_limit_is_refused():
    with pytest.raises(InputError, match="limit is 100 km"):
        build_map([Feature(ROADBLOCK, k, shapely.box(x, 0, x + 1, 1)) for k, x in enumerate((0, 4e5))])
