import numpy as np

from world4scorer.scene.map import measure_line, point_at, pose_at


def test_places_along_a_line_stop_at_its_ends():
    line = measure_line(np.array([(0.0, 0.0), (3.0, 4.0), (3.0, 9.0)]))
    np.testing.assert_allclose(point_at(line, [-1, 2.5, 7, 99]), [(0, 0), (1.5, 2), (3, 6), (3, 9)])
    np.testing.assert_allclose(pose_at(line, 7.0), (3, 6, np.pi / 2))
