"""RaSF on Reacher with danger zones: failures in the simulator against β, with 95% intervals."""

import argparse

import numpy as np
import pandas as pd

import dualcat as dc
from dualcat.domains.reacher.zones import DangerZones
from dualcat.report.experiments.reacher_rasf import beta_bands, sweep_beta

BETAS = [0, -0.5, -1, -2, -4]
LAYOUTS = 10


def seeded_zones(arm, seed):
    """Six discs whose centres are uniform within 0.2 m of the shoulder."""
    shares, turns = np.random.default_rng(seed).random((2, 6))
    centres = 0.2 * np.sqrt(shares) * np.exp(2j * np.pi * turns)
    return DangerZones(arm, np.column_stack([centres.real, centres.imag]))


def layouts(arm):
    sweeps = [
        sweep_beta(seeded_zones(arm, k), BETAS, episodes=25, seed=25 * k).assign(layout=k)
        for k in range(LAYOUTS)
    ]
    rows = pd.concat(sweeps)
    failures = rows.pivot_table("failures", "layout", "beta")
    return beta_bands(rows, "layout").assign(worse=failures.gt(failures[0], axis=0).sum())


STUDIES = {
    "mean_variance": lambda arm: beta_bands(sweep_beta(DangerZones(arm), BETAS)),
    "categorical": lambda arm: beta_bands(sweep_beta(DangerZones(arm), BETAS, "categorical")),
    "risk_aware_sources": lambda arm: beta_bands(
        sweep_beta(DangerZones(arm), BETAS, risk_aware_sources=True)
    ),
    "layouts": layouts,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", nargs="+", default=list(STUDIES), choices=STUDIES)
    names, arm = parser.parse_args().studies, dc.domains.Reacher()
    for name in names:
        print(name, STUDIES[name](arm).round(4).to_string(), "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
