"""The processor time of each risk-aware computation, on a small and a large random model."""

import time
from functools import partial

import numpy as np

import dualcat as dc
from dualcat.transfer.rasf import risk_aware_library

# The first round only loads the kernels.
for is_warm, n_states in ((False, 600), (True, 600), (True, 60_000)):
    mdp = dc.domains.garnet(n_states, 9, 6)
    policy = np.zeros(n_states, dtype=int)
    library = dc.Library(mdp, [policy])
    calls = {
        "entropic_program, 100 steps": dc.entropic_program(mdp, -1, 100).solve,
        "return_distribution": lambda m=mdp, p=policy: dc.return_distribution(m, p).probabilities,
        "risk_aware_library, a source": partial(risk_aware_library, [mdp], -1),
        "rasf, a source": partial(dc.rasf, library, mdp, -1),
        "rasf entropic, a source": partial(dc.rasf, library, mdp, -1, "entropic"),
    }
    for name, call in calls.items():
        started = time.process_time()
        call()
        if is_warm:
            print(f"{n_states:>6} states  {name:30}{time.process_time() - started:8.3f} s")
