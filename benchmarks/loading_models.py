"""Loading UMB files, beside Storm's own build of the same models.

python benchmarks/loading_models.py FOLDER, which holds the PRISM and DRN files of the instances.
"""

import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import stormpy
from racing import run

from dualcat.io import load_model

INSTANCES = [
    ("haddad-monmege.pm", "N=100,p=0.7"),
    ("airportA-7-400-40-2-50.drn", ""),
    ("consensus.4.prism", "K=2"),
    ("wlan.2.prism", "COL=0"),
    ("manymecs.prism", "N=10000"),
    ("csma.3-2.prism", ""),
    ("consensus.4.prism", "K=4"),
    ("zeroconf.prism", "N=20,K=2,reset=false"),
    ("obstacle-mdp.prism", "N=400"),
    ("refuel-mdp.prism", "N=80,ENERGY=40"),
    ("csma.3-4.prism", ""),
    ("zeroconf.prism", "N=1000,K=8,reset=false"),
]
CAP = float("inf")


def build(path, constants):
    """Storm's default build, which has the labels and rewards but no variables or action names."""
    if path.suffix == ".drn":
        return stormpy.build_model_from_drn(path)
    program = stormpy.parse_prism_program(path)
    return stormpy.build_model(stormpy.instantiate_constants(program, constants)[0])


def export(archive, model):
    if not archive.exists():
        stormpy.io.export_to_umb(model, archive)
        archive.with_suffix(".txt").write_text(f"{model.nr_states} {model.nr_transitions}")
    return True


def row(path, constants, archive):
    built = run(
        "build", lambda: partial(build, path, constants), partial(export, archive), CAP, on_cpu=True
    )
    sizes = tuple(map(int, archive.with_suffix(".txt").read_text().split()))
    ours = run(
        "dualcat",
        lambda: partial(load_model, archive, 1),
        lambda model: (model.mdp.n_states, model.mdp.dynamics.n_outcomes) == sizes,
        CAP,
        on_cpu=True,
    )
    storms = run(
        "Storm",
        lambda: partial(stormpy.build_model_from_umb, archive),
        lambda model: model.nr_states == sizes[0],
        CAP,
        on_cpu=True,
    )
    assert built.outcome == ours.outcome == storms.outcome == "accurate"
    cells = [
        f"`{path.stem}` {constants}".strip(),
        f"{sizes[0]:,}",
        f"{built.seconds:.2g}",
        f"{ours.seconds:.2g}",
        f"{built.seconds / ours.seconds:.1f}×",
        f"{storms.seconds:.2g}",
        f"{ours.megabytes:.0f}",
    ]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    stormpy.developer.set_log_level(stormpy.developer.LogLevel.ERR)
    print("| Instance | States | Storm builds | dualcat loads | Ratio | Storm loads | Peak MB |")
    print("|---" * 7 + "|")
    for name, constants in INSTANCES:
        with TemporaryDirectory() as folder:
            print(row(Path(sys.argv[1], name), constants, Path(folder, "model.umb")), flush=True)
