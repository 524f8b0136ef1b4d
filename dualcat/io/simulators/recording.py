"""Keeping an environment's steps as a log."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

from dualcat.domains.environment import TabularEnv
from dualcat.errors import ModelError
from dualcat.io.simulators.stepping import reward_parts
from dualcat.io.tables.cells import to_cell
from dualcat.model.labels import label_of
from dualcat.writing import whole_file

if TYPE_CHECKING:
    import pandas as pd

LABELS = ["state", "action", "next_state"]


def log_path(log: Any) -> Path | None:
    """Return the file that `simulate`'s argument names, if any."""
    if isinstance(log, bool):
        return None
    if not isinstance(log, str | os.PathLike) or Path(log).suffix.lower() != ".csv":
        raise ModelError(f"log must be True, False or the path of a .csv file, not {log!r}")
    return Path(log).expanduser()


class Recorder(gymnasium.Wrapper):
    """An environment that remembers its steps. A `TabularEnv`'s get their model's labels."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        core = env.unwrapped
        spaces = (env.observation_space, env.action_space)
        is_plain = spaces == (core.observation_space, core.action_space)
        self._mdp = core.mdp if isinstance(core, TabularEnv) and is_plain else None
        self._rows: list[tuple[Any, ...]] = []
        self._episode, self._state = -1, None

    def reset(self, **options: Any) -> Any:
        """Begin an episode."""
        seen, info = self.env.reset(**options)
        self._episode, self._state = self._episode + 1, self._label(seen)
        return seen, info

    def step(self, action: Any) -> Any:
        """Take a step, and add its row."""
        seen, reward, terminated, _, info = result = self.env.step(action)
        # A model's environment replaces a forbidden action, and says by which.
        taken = self._mdp.actions[info["action"]] if self._mdp else label_of(action)
        entered, parts = self._label(seen), reward_parts(reward)
        row = self._episode, self._state, taken, sum(parts), entered, bool(terminated)
        self._rows.append(row + parts * (len(parts) > 1))
        self._state = entered
        return result

    def to_frame(self) -> pd.DataFrame:
        """Return the rows. The entries of a vector reward follow as `reward_0`, `reward_1`, …"""
        import pandas as pd

        names = ["episode", "state", "action", "reward", "next_state", "terminated"]
        names += [f"reward_{k}" for k in range(max(map(len, self._rows)) - len(names))]
        frame = pd.DataFrame(self._rows, columns=names)
        is_last = np.diff(frame["episode"], append=-1) != 0
        frame.insert(6, "truncated", is_last & ~frame["terminated"])
        return frame

    def write(self, path: Path) -> None:
        """Write the rows as CSV, with each label in the form that reads back as itself."""
        frame = self.to_frame()
        for name in LABELS:
            frame[name] = frame[name].astype(object).map(to_cell)
        with whole_file(path) as draft:
            frame.to_csv(draft, index=False)

    def _label(self, seen: Any) -> Any:
        return self._mdp.states[seen] if self._mdp else label_of(seen)
