"""Gymnasium's Reacher-v5, stepped in batches.

A state is (shoulder angle, elbow angle, shoulder speed, elbow speed), in rad and rad/s.
"""

from typing import Any

import numpy as np

from dualcat.arguments import as_floats
from dualcat.arrays import Array
from dualcat.errors import DualcatError, ModelError

ENVIRONMENT = "Reacher-v5"
# MuJoCo's full state is the time, four positions and four speeds; two of each are the target's.
ARM_COLUMNS = [1, 2, 5, 6]


class Simulator:
    """The stock environment's own MuJoCo model and its own way of starting an episode."""

    def __init__(self) -> None:
        try:
            import gymnasium.envs.mujoco
            from mujoco import rollout
        except Exception as error:
            # Gymnasium turns the ImportError into an error of its own.
            raise DualcatError(
                f"Reacher needs MuJoCo: pip install 'dualcat[reacher]' ({error})"
            ) from error
        self._environment: Any = gymnasium.make(ENVIRONMENT).unwrapped
        self._rollout = rollout.rollout

    def reset(self, seed: int) -> Array:
        """Return the state in which the environment starts the episode with this seed."""
        return observed_state(self._environment.reset(seed=seed)[0])

    def step(self, states: Array, torques: Array) -> Array:
        """Hold torques `(N, 2)` for one control step; return each substep's state `(N, 2, 4)`."""
        model, data = self._environment.model, self._environment.data
        full = np.zeros((len(states), 1 + model.nq + model.nv))
        full[:, ARM_COLUMNS] = states
        held = np.repeat(torques[:, None], self._environment.frame_skip, axis=1)
        return self._rollout(model, data, full, held)[0][..., ARM_COLUMNS]


def observed_state(observation: Any) -> Array:
    """Return the states `(..., 4)` behind observations `(..., 10)` of Reacher-v5."""
    seen = as_floats(observation, "observation")
    if seen.shape[-1:] != (10,):
        raise ModelError(
            f"an observation of {ENVIRONMENT} has 10 numbers, but this has shape {seen.shape}"
        )
    return np.concatenate([np.arctan2(seen[..., 2:4], seen[..., :2]), seen[..., 6:8]], axis=-1)
