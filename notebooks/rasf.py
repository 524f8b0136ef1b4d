# %% [markdown]
# # Risk-aware successor features
#
# RaSF runs generalised policy improvement (GPI) on the entropic utility
# $U_\beta[X] = \log \mathrm{E}[e^{\beta X}]/\beta$ of each source's return, in place of its mean.
# A negative $\beta$ avoids risk. All layouts here are ours.

# %%
import pandas as pd
from matplotlib import pyplot

import dualcat as dc

# %% [markdown]
# ## Only risk-aware GPI finds the right policy
#
# One source was trained where both traps are free, the other where both cost 20. In the new task
# only the trap on the direct route is costly, and only it is outlined. Plain GPI passes beside it.

# %%
problem = dc.report.load_problem("rasf_traps")
test, beta = problem.tests[0], problem.options["beta"]
comparison = dc.compare(**problem.arguments())
dc.report.plot_policies(comparison, ["gpi", "rasf"])
pyplot.show()

# %% [markdown]
# The gap above is in expected return, where RaSF gives up a little. In utility it matches the
# optimum, which `entropic_program` finds when it is given no policy.

# %%
policies = {name: comparison.evaluations[name].policy for name in ("gpi", "rasf")}
pd.Series(
    {
        name: dc.entropic_program(test.mdp, beta, 100, policy).solve().objective
        for name, policy in {**policies, "optimum": None}.items()
    },
    name="utility",
).to_frame().round(2)

# %% [markdown]
# The difference lies in the left tail of the return.

# %%
_, ax = pyplot.subplots(figsize=(7, 3.5), layout="constrained")
for name, policy in policies.items():
    dc.report.plot_distribution(dc.return_distribution(test.mdp, policy, 201), name, ax=ax)

# %% [markdown]
# ## The same method can make transfer worse
#
# This is the CAT paper's objection, on a layout picked to show it. RaSF follows a source along the
# top wall, and so walks through a new block: a certain loss has no variance.

# %%
(comparison,) = dc.report.compare_problem("risk_aware_sources").comparisons.values()
dc.report.plot_policies(comparison, ["gpi", "rasf", "guarded"])
pyplot.show()

# %% [markdown]
# ## Learning without a model
#
# Each task draws what the three types of object pay. A trap `x` fires on one visit in twenty, costs
# 2 and ends the episode. This is a **smaller version** of the Four-Room study: 6 objects for 12,
# and 32 tasks of 5,000 steps for 128 of 20,000. RaSF's lead in failures is smaller here
# than in [the whole study](../docs/findings/four-room.md), which `benchmarks/four_room.py` runs.

# %%
rooms = dc.domains.FourRoom(
    """
    ...#..G
    .1x2...
    .x.....
    #3.#.1#
    .....x.
    ...3x2.
    S..#...
    """
)
study = dc.report.study_rooms(rooms, seeds=8, tasks=32, steps=5_000)
_, axes = pyplot.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
dc.report.plot_learning(study, "return", ax=axes[0])
dc.report.plot_learning(study, "failures", ax=axes[1])
study.to_frame().round(2)

# %% [markdown]
# What a learner leaves behind is a library, which transfers to new weights without another step.

# %%
run = dc.Learner(beta=-2).on_model(rooms.mdp, rooms.features, rooms.draw_tasks(32), 5_000)
weights = [1, -0.5, 0.5, 1, -2]
policy = dc.rasf(run.library, weights, beta=-2).policy
{
    "return": round(dc.evaluate(rooms.task(weights), policy).expected_return, 2),
    "optimum": round(rooms.optimal_return(weights), 2),
    "failure": round(dc.reach_probability(rooms.mdp, policy, rooms.danger, 200), 2),
}
