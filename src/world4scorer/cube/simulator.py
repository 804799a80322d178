"""OGBench's `cube-single` in MuJoCo. No other module touches ogbench, some of whose private members this one needs."""

from __future__ import annotations

import os
import sys
import weakref
from ctypes.util import find_library
from functools import cache
from typing import Any

import numpy as np
import torch._dynamo  # noqa: F401 (it loads Triton, whose LLVM crashes if OSMesa's came first)

from world4scorer.errors import InputError

# MuJoCo picks its graphics backend on import, and by default wants a window. States need none at all.
if sys.platform == "linux":
    os.environ.setdefault("MUJOCO_GL", "osmesa" if find_library("OSMesa") else "disable")

import mujoco
from ogbench.manipspace.envs.cube_env import CubeEnv
from ogbench.manipspace.oracles.plan.cube_plan import CubePlanOracle

from world4scorer.cube.settings import ACTION, CUBE, EPISODE_STEPS

_WHOLE_STATE = mujoco.mjtState.mjSTATE_INTEGRATION


class Simulator:
    """A step is 0.05 s. Actions are (5,): changes of x, y, z, yaw and grip, nominally from -1 to 1."""

    def __init__(self, painted: bool = False) -> None:
        # ogbench colours the arm for pictures only if told that it observes pixels.
        self._env = CubeEnv(
            "single", mode="data_collection", visualize_info=False, ob_type="pixels" if painted else "states"
        )
        self._env.get_pixel_observation = lambda: None
        self._env.reset(seed=0)
        self._env._ob_type = "states"
        self._model, self._data = self._env.model, self._env.data
        self._renderers: dict[int, Any] = {}

    @property
    def qpos(self) -> np.ndarray:
        return self._data.qpos.copy()

    @property
    def places_m(self) -> np.ndarray:
        """(6,): the cube's centre, then the point between the fingertips."""
        return np.concatenate([self._data.qpos[CUBE], self._data.site_xpos[self._env._pinch_site_id]])

    def place(self, qpos: np.ndarray, qvel: np.ndarray | float = 0.0) -> None:
        mujoco.mj_resetData(self._model, self._data)
        self._data.qpos, self._data.qvel = qpos, qvel
        mujoco.mj_forward(self._model, self._data)

    def snapshot(self) -> np.ndarray:
        state = np.empty(mujoco.mj_stateSize(self._model, _WHOLE_STATE))
        mujoco.mj_getState(self._model, self._data, state, _WHOLE_STATE)
        return state

    def restore(self, snapshot: np.ndarray) -> None:
        mujoco.mj_setState(self._model, self._data, snapshot, _WHOLE_STATE)
        mujoco.mj_forward(self._model, self._data)

    def step(self, action: np.ndarray) -> None:
        """The physics of `env.step`, without its bookkeeping."""
        self._env.set_control(np.asarray(action, np.float64))
        mujoco.mj_step(self._model, self._data, nstep=self._env._n_steps)

    def observation(self) -> np.ndarray:
        """ogbench's 28 values."""
        mujoco.mj_rnePostConstraint(self._model, self._data)  # The contact force is not part of a step.
        return self._env.compute_observation().astype(np.float32)

    def picture(self, side: int, plain: bool = False) -> np.ndarray:
        """uint8 (side, side, 3) from the benchmark's camera. `plain` drops the slow shadows and reflections."""
        if side not in self._renderers:
            self._model.vis.global_.offwidth = self._model.vis.global_.offheight = side
            if plain:
                self._model.vis.quality.offsamples = 0
            try:
                self._renderers[side] = mujoco.Renderer(self._model, side, side)
            except Exception as error:  # Each backend has its own kinds.
                raise InputError(
                    f"MuJoCo cannot draw here ({error}). Install OSMesa, or on a GPU set MUJOCO_GL=egl."
                ) from error
            weakref.finalize(self, self._renderers[side].close)  # At exit too, while OpenGL is still loaded.
        renderer = self._renderers[side]
        renderer.update_scene(self._data, "front_pixels")
        for flag in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):
            renderer.scene.flags[flag] = not plain
        return renderer.render()

    def mark_target(self, target_m: np.ndarray) -> None:
        """Show a ghost of the cube there. No model should see pictures of this simulator afterwards."""
        self._data.mocap_pos[self._env._cube_target_mocap_ids[0]] = target_m
        self._model.geom_rgba[self._env._cube_target_geom_ids_list[0], 3] = 0.3
        mujoco.mj_forward(self._model, self._data)

    def demonstrate(self, seed: int) -> dict[str, np.ndarray]:
        """An episode of the plan oracle, which gets a new target whenever it is done. Row t's action leaves row t."""
        np.random.seed(seed)  # noqa: NPY002 (the oracle draws from the global generator)
        env = self._env
        _, info = env.reset(seed=seed)
        oracle = CubePlanOracle(env=env, noise=0.1, noise_smoothing=0.5)
        oracle.reset(None, info)
        rows = []

        def record(action: np.ndarray) -> None:
            rows.append((self.observation(), action, self.qpos, self._data.qvel.copy()))

        for _ in range(EPISODE_STEPS):
            action = oracle.select_action(None, info).astype(np.float32)
            record(action)
            self.step(action)
            if oracle.done:
                oracle.reset(*env.set_new_target(p_stack=0.0))
            info = env.compute_ob_info()
        record(np.full(ACTION, np.nan, np.float32))
        return dict(zip(("observation", "action", "qpos", "qvel"), map(np.stack, zip(*rows))))


@cache
def simulator(painted: bool = False) -> Simulator:
    """This process's own. Building one takes about a second."""
    return Simulator(painted)
