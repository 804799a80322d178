import pickle
from dataclasses import replace

import numpy as np
import pytest
from roads import car, road, straight

import world4scorer as w4s


def test_a_stored_scene_pickles_without_its_map(tmp_path):
    made = road(tracks=[car("a", 30)])
    scene = w4s.save_scenes([made], tmp_path)["road"]
    assert len(pickle.dumps(scene)) < 1000
    for original in (scene, made, replace(scene, log_name="other")):
        copy = pickle.loads(pickle.dumps(original))
        assert (copy.log_name, w4s.score(copy, straight()).nc) == (original.log_name, 0)
        np.testing.assert_array_equal(copy.map.vertices, scene.map.vertices)


def test_it_never_comes_back_as_another_scene(tmp_path):
    pickled = pickle.dumps(w4s.save_scenes([road()], tmp_path)["road"])
    w4s.save_scenes([road(5.0)], tmp_path, overwrite=True)
    with pytest.raises(w4s.InputError, match="has changed since"):
        pickle.loads(pickled)
