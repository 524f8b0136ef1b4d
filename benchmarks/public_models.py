"""Time dualcat beside Storm's sound mode, on the model-checking community's benchmarks.

The folder holds the files of the Quantitative Verification Benchmark Set and of the artefact of
"A Practitioner's Guide to MDP Model Checking Algorithms". The published values are theirs.
"""

import argparse
import re
import statistics
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import racing
import stormpy
from threadpoolctl import threadpool_limits

import dualcat as dc


class Instance(NamedTuple):
    file: str
    constants: str
    measure: str
    goal: str
    published: float | None = None


ALL_ONES, CONFIGURED = '"finished"&"all_coins_equal_1"', "l=4 & ip=1"
SENT, DELIVERED = "s1=12 & s2=12", '"all_delivered"'
TUNED = [
    Instance("consensus.4.prism", "K=4", "Pmin", ALL_ONES, 0.4062752724),
    Instance("consensus.4.prism", "K=2", 'R{"steps"}max', '"finished"', 363),
    Instance("zeroconf.prism", "N=20,K=2,reset=false", "Pmax", CONFIGURED, 2.011957689e-5),
    Instance("zeroconf.prism", "N=1000,K=8,reset=false", "Pmax", CONFIGURED, 4.801413635e-8),
    Instance("csma.3-2.prism", "", 'R{"time"}min', DELIVERED, 93.62411801),
    Instance("csma.3-4.prism", "", 'R{"time"}min', DELIVERED, 107.3114785),
    Instance("wlan.2.prism", "COL=0", 'R{"cost"}max', SENT, 227315.3246),
    Instance("obstacle-mdp.prism", "N=400", "Tmin", '"goal"', 543.8944215),
    Instance("manymecs.prism", "N=10000", "Pmax", '"p1win"', 0.5),
    Instance("airportA-7-400-40-2-50.drn", "", "Pmax", '"_goal"', 3.535643269e-274),
    Instance("haddad-monmege.pm", "N=100,p=0.7", "P", '"Target"', 0.7),
    Instance("refuel-mdp.prism", "N=80,ENERGY=40", "Pmax", '"goal"', 0.9922791865),
]
# Other constants and questions, which played no part in tuning.
OTHERS = [
    Instance("consensus.4.prism", "K=8", "Pmax", '"finished"&!"agree"'),
    Instance("consensus.4.prism", "K=6", 'R{"steps"}min', '"finished"'),
    Instance("zeroconf.prism", "N=1000,K=4,reset=false", "Pmin", CONFIGURED),
    Instance("zeroconf.prism", "N=5000,K=8,reset=true", "Pmax", CONFIGURED),
    Instance("csma.3-2.prism", "", 'R{"time"}max', DELIVERED),
    Instance("csma.3-2.prism", "", "Pmin", '"collision_max_backoff"'),
    Instance("wlan.2.prism", "COL=4", "Pmax", "col=4"),
    Instance("wlan.2.prism", "COL=2", 'R{"time"}min', SENT),
    Instance("obstacle-mdp.prism", "N=150", "Pmax", '"traps"'),
    Instance("manymecs.prism", "N=50000", "Pmax", '"p2win"'),
    Instance("refuel-mdp.prism", "N=30,ENERGY=12", "Pmax", '"goal"'),
    Instance("haddad-monmege.pm", "N=12,p=0.3", "P", '"Target"'),
]


def ours(path, instance):
    """Return the number of states, and what prepares a call that gives the value and its gap."""
    model = dc.io.load_model(path, 1, constants=instance.constants or None)
    goal, is_least = model.where(instance.goal), instance.measure.endswith("min")
    mdp, sign = model.mdp, -1 if is_least else 1
    if not instance.measure.startswith("P"):
        named = re.search('"(.*)"', instance.measure)
        mdp = mdp.with_rewards(sign * model.paying(named[1] if named else "steps").rewards)

    def prepare():
        # New dynamics have nothing cached from an earlier call.
        fresh = mdp._sibling(dynamics=replace(mdp.dynamics))

        def call():
            if instance.measure.startswith("P"):
                return dc.chance_program(fresh, reach=goal, minimise=is_least).solve().objective
            return sign * dc.total_reward_program(fresh, until=goal).solve().objective

        return call

    return mdp.n_states, prepare


def storms(path, instance):
    """Return what prepares a call of Storm, whose default is sound to a relative 1e-6."""
    text = f"{instance.measure}=? [F {instance.goal}]"
    if path.suffix == ".drn":
        model, question = stormpy.build_model_from_drn(str(path)), stormpy.parse_property(text)
    else:
        program = stormpy.parse_prism_program(str(path))
        if instance.constants:
            program = stormpy.instantiate_constants(program, instance.constants)[0]
        question = stormpy.parse_property(text, program)
        model = stormpy.build_model(program, [question])
    start = model.initial_states[0]
    return lambda: lambda: stormpy.model_checking(model, question).get_value(start)


def row(folder, instance, cap):
    """Print an instance's line, and return the speed-up if both tools answered."""
    n_states, prepare = ours(folder / instance.file, instance)
    value = prepare()()
    # Without a published value, the two tools must agree with each other.
    expected = value if instance.published is None else instance.published

    def is_accurate(answer):
        return abs(answer - expected) <= 2e-6 * abs(expected)

    own = racing.run("dualcat", prepare, is_accurate, cap)
    peer = racing.run("Storm", storms(folder / instance.file, instance), is_accurate, cap)
    times = [
        f"{run.seconds:.2g}" if run.outcome == "accurate" else f"{run.outcome}, {run.seconds:.2g}"
        for run in (own, peer)
    ]
    ratio = peer.seconds / own.seconds if own.outcome == peer.outcome == "accurate" else None
    name = f"{Path(instance.file).stem} {instance.constants}".strip()
    cells = [name, instance.measure, f"{n_states:,}", f"{value:.10g}", *times]
    print("|", " | ".join([*cells, f"{ratio:.1f}×" if ratio else ""]), "|", flush=True)
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="a pattern for the file and its constants")
    parser.add_argument("--cap", type=float, default=60, help="the seconds that a solve may take")
    arguments = parser.parse_args()
    for instances in TUNED, OTHERS:
        print("\n| Model | Measure | States | Value | dualcat, s | Storm, s | Speed-up |")
        print("|---" * 7 + "|")
        chosen = [i for i in instances if re.search(arguments.only, f"{i.file} {i.constants}")]
        ratios = [row(arguments.folder, instance, arguments.cap) for instance in chosen]
        if any(ratios):
            print(f"\nGeometric mean: {statistics.geometric_mean(filter(None, ratios)):.1f}×")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
