"""Every kind of check, addressed by (kind, seed). As a script, it runs a larger population:

PYTHONPATH=.:tests python -m soundness.kinds --seeds 0 500 [kind ...]
"""

import argparse
import zlib
from collections import Counter
from decimal import localcontext
from functools import partial

import numpy as np
import pytest
from soundness import criteria, discounted, exact, terms
from soundness.discounted import budgets, guarded, oracle
from soundness.draws import DISCOUNTS, Draw

import dualcat as dc

LIGHT = partial(terms.barrier, weight=1e-9)
KINDS = {
    "solve": partial(discounted.plain, program=dc.occupancy_program),
    "value_program": partial(discounted.plain, program=dc.value_program),
    "evaluate": discounted.evaluate,
    "q_program": partial(discounted.q_program, program=dc.q_program),
    "dual_q_program": partial(discounted.q_program, program=dc.dual_q_program),
    "successor_features": discounted.successor_features,
    "barrier": partial(oracle, make=terms.barrier),
    "light_barrier": partial(oracle, make=LIGHT),
    "heavy_barrier": partial(oracle, make=terms.barrier, weight=1e6),
    "tight_barrier": partial(oracle, make=terms.barrier, margin=1e-6),
    "infeasible_barrier": discounted.infeasible_barrier,
    "budget": budgets,
    "two_budgets": partial(budgets, count=2),
    "zero_budget": partial(budgets, margin=[0], zero=True),
    "tight_budget": partial(budgets, margin=[0, 1e-9]),
    "budget_and_barrier": partial(budgets, barrier=True),
    "infeasible_budget": discounted.infeasible_budget,
    "kl": partial(oracle, make=terms.kl),
    "variance": partial(oracle, make=terms.variance),
    "variance_of_a_policy": discounted.variance_of_a_policy,
    "users_caution": partial(oracle, make=terms.users),
    "subject_to": discounted.subject_to,
    "guarded_barrier": partial(guarded, makers=[terms.barrier, LIGHT]),
    "guarded_others": partial(guarded, makers=[terms.plain, terms.variance, terms.kl, terms.users]),
    "return_variance": discounted.return_variance,
    "return_distribution": discounted.return_distribution,
    "reach_probability": criteria.reach_probability,
    "entropic": criteria.entropic,
    "horizon": criteria.horizon,
    "total": criteria.total,
    "chance": criteria.chance,
    "average": criteria.average,
}
# How the models of a kind differ from the usual.
MODELS = {
    "subject_to": {"largest": 130},
    "return_distribution": {"discounts": (0, 0.5, 0.9)},
    "entropic": {"discounts": (*DISCOUNTS, 1, 1)},
    "horizon": {"discounts": (*DISCOUNTS, 1, 1)},
    "total": {"discounts": (1,), "ending": True},
    "chance": {"discounts": (1,)},
    "average": {"discounts": (1,)},
}


def draw(kind, seed):
    """Return the instance, which depends on nothing but `kind` and `seed`."""
    rng = np.random.default_rng([zlib.crc32(kind.encode()), seed])
    with localcontext(exact.DIGITS):
        return Draw(rng, seed, **MODELS.get(kind, {}))


def check(kind, seed):
    instance = draw(kind, seed)
    try:
        with localcontext(exact.DIGITS):
            KINDS[kind](instance)
    except (Exception, pytest.fail.Exception) as error:
        error.add_note(f"γ = {instance.discount}, {instance.traits}")
        raise


def main():
    parser = argparse.ArgumentParser(description="Run a population of soundness checks.")
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    parser.add_argument("--seeds", nargs=2, type=int, default=(0, 200), metavar=("FIRST", "END"))
    parser.add_argument("--time-limit", type=float, default=5, help="seconds for each solve")
    options, failed = parser.parse_args(), False
    Draw.time_limit = options.time_limit
    for kind in options.kinds:
        tally = Counter()
        for seed in range(*options.seeds):
            try:
                check(kind, seed)
                tally["right"] += 1
            except pytest.skip.Exception:
                tally["excused"] += 1
            except (Exception, pytest.fail.Exception) as error:
                tally["refused" if isinstance(error, dc.SolverError) else "wrong"] += 1
                message, failed = str(error).partition("\n")[0][:120], True
                print(
                    f"  {kind} {seed} {type(error).__name__}: {message} |",
                    *getattr(error, "__notes__", ()),
                )
        print(kind, dict(tally), flush=True)
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())
