"""What the search finds from random starts: under each other reading, and for each proved claim."""

import sys
import time

import dualcat as dc

READINGS = (
    {"scale": "printed"},
    {"fill": "uniform"},
    {"source_caution": 1000},
    {"scope": "state"},
    {"scope": "action"},
)
parts = sys.argv[1:] or ["readings", "claims"]

dc.theory.search(evaluations=500)  # Compiles the kernels.
for reading in READINGS * ("readings" in parts):
    finds, seconds = [], []
    for seed in range(5):
        started = time.process_time()
        finds.append(dc.theory.search("theorem1", seed, **reading))
        seconds.append(time.process_time() - started)
    print(
        f"{reading!s:26} violated from {sum(find.violated for find in finds)} of 5 seeds, "
        f"at most {max(find.evaluations for find in finds)} scenarios and {max(seconds):.1f} s, "
        f"largest gap/bound {max(find.check.ratio for find in finds):.3g}",
        flush=True,
    )
for claim in dc.theory.CLAIMS * ("claims" in parts):
    check = dc.theory.search(claim, evaluations=4000).check
    print(f"{claim.name:30} {check.verdict:9} largest gap/bound {check.ratio:.3f}", flush=True)
