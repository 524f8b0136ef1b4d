"""The Four-Room study on the map in a configuration file, beside the study on ours.

The file is configs/gridworld.cfg of github.com/clear-nus/SFT-CoP, which is not shipped here. Its
eighteen objects make 40 million states, so the steps are worked out as they are taken, and not read
from a model. The script first checks that this repeats `Learner.on_model` exactly on our own map.
"""

import argparse
import ast
import configparser
import time

import numba
import numpy as np
import pandas as pd

from dualcat.domains.grid import GOAL, Grid
from dualcat.domains.rooms import EPISODE_STEPS, FEATURES, LAYOUT, OBJECTS, FourRoom
from dualcat.evaluation.intervals import mean_and_margin
from dualcat.kernels.transfer.temporal import act, update
from dualcat.report import usual_learners
from dualcat.transfer.learning.experience import Batch

DISCOUNT, TRAP_CHANCE = 0.95, 0.05
REACHED, FAILED = FEATURES.index("goal"), FEATURES.index("failure")


def read_map(path):
    config = configparser.ConfigParser()
    with open(path, encoding="utf-8") as file:
        config.read_file(file)
    rows = ast.literal_eval(config["TASK"]["maze"])
    return "\n".join(map("".join, rows)).translate(str.maketrans(" XT_", ".#xS"))


@numba.njit
def walk(memory, rates, cells, task, state, age, draws, batch):
    """Take a step for each row of draws, with states numbered as `FourRoom` numbers them."""
    moves, bits, kinds, is_trap, start = cells
    for step in range(len(draws)):
        if state < 0:
            state, age = start, 0
        action, adviser = act(memory, rates, state, draws[step, 0], draws[step, 1])
        held, cell = state // len(bits), moves[state % len(bits), action]
        kind = -1 if held & bits[cell] else kinds[cell]
        if is_trap[cell] and draws[step, 2] >= 1 - TRAP_CHANCE:
            kind = FAILED
        features, reward, over = np.zeros(len(task)), 0.0, kind in (REACHED, FAILED)
        if kind >= 0:
            features[kind], reward = 1.0, task[kind]
            batch.totals[kind] += 1
        successor = len(memory.newest) - 1 if over else (held | bits[cell]) * len(bits) + cell
        learned = features if rates.weight else np.full(1, reward)
        update(memory, rates, adviser, (state, action), learned, reward, successor, over)
        age += 1
        batch.rewards[step], batch.endings[step] = reward, over or age == EPISODE_STEPS
        state = -1 if batch.endings[step] else successor
    return state, age


class Rooms:
    """A world for a learner, as in `transfer/learning/experience.py`."""

    n_features, starts = len(FEATURES), None

    def __init__(self, text):
        grid = Grid(text, DISCOUNT, slip=0, rewards=dict.fromkeys(OBJECTS, 0.0), ends="")
        mdp, is_object = grid.mdp, grid.mask(OBJECTS)
        bits = np.where(is_object, 1 << (is_object.cumsum() - is_object), 0)
        kinds = np.select([grid.mask(kind) for kind in OBJECTS + GOAL], range(FAILED), -1)
        moves = mdp.dynamics.successors.reshape(mdp.shape)
        self.cells = moves, bits, kinds, grid.danger, int(mdp.start.argmax())
        self.allowed = np.ones(((mdp.n_states << int(is_object.sum())) + 1, mdp.n_actions), bool)

    def begin(self, task):
        self.task, self.place = task, (-1, 0)

    def run(self, estimates, draws):
        batch = Batch(np.empty(len(draws)), np.empty(len(draws), bool), np.zeros(self.n_features))
        memory, rates = estimates.memory, estimates.rates
        self.place = walk(memory, rates, self.cells, self.task, *self.place, draws, batch)
        return batch


def check_on_our_map():
    rooms, tasks = FourRoom(), FourRoom.draw_tasks(3)
    for learner in usual_learners().values():
        walked = learner._learn(Rooms(LAYOUT), tasks, 5000, DISCOUNT, 0)
        modelled = learner.on_model(rooms.mdp, rooms.features, tasks, 5000)
        pd.testing.assert_frame_equal(walked.to_frame(), modelled.to_frame())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="the configuration file")
    parser.add_argument("--seeds", type=int, default=10)
    options, started = parser.parse_args(), time.process_time()
    world = Rooms(text := read_map(options.path))
    print(f"{text}\n{len(world.allowed):,} states", flush=True)
    check_on_our_map()
    for name, learner in usual_learners().items():
        means = []
        for seed in range(options.seeds):
            tasks = FourRoom.draw_tasks(128, np.random.default_rng([seed, 2]))
            run = learner._learn(world, tasks, 20_000, DISCOUNT, seed)
            totals = run.feature_totals[:, [FAILED, REACHED]]
            means.append(np.column_stack([run.returns, run.rewards, totals]).mean(axis=0))
        measures = "return", "reward", "failures", "goals"
        figures = zip(measures, *mean_and_margin(np.array(means)), strict=True)
        print(name, *(f"{word} {x:.3f} ± {margin:.3f}" for word, x, margin in figures), flush=True)
    print(f"{time.process_time() - started:.0f} s")


if __name__ == "__main__":
    main()
