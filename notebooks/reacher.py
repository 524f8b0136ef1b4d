# %% [markdown]
# # Caution-aware transfer on a simulated arm
#
# Gymnasium's `Reacher-v5` is a two-joint arm in MuJoCo. We discretise it by stepping the simulator,
# solve four risk-neutral source tasks, and then ask for a new target that lies behind a danger
# rectangle. No neural network is involved, and every result is measured back in the simulator.

# %%
from matplotlib import pyplot

import dualcat as dc
from dualcat.domains import DangerZones
from dualcat.transfer import risk_scores

pyplot.rcParams["figure.dpi"] = 72
arm = dc.domains.Reacher()
arm

# %% [markdown]
# ## Is the model right?
#
# Each source in its own task: the final distance in metres and the return, simulated and predicted.

# %%
dc.report.source_table(arm).round(3)

# %% [markdown]
# ## A new target, behind a rectangle
#
# No source has seen either. Every method runs the same 100 episodes, and fails if the fingertip
# touches the rectangle, even between two steps of the physics. The discount is γ = 0.9, and the
# barrier has c = 5 and δ = 0.05. The paper gives no δ, so that is our assumption.

# %%
target, danger = (0, 0.22), (0.14, 0.22, 0.07, 0.13)
comparison = dc.report.compare_reacher(arm, target, danger, deltas=[0.5])
figure = pyplot.figure(figsize=(10.5, 5.2), layout="constrained")
dc.report.comparison_figure(comparison.episodes, figure=figure)
pyplot.show()

# %% [markdown]
# GPI sweeps straight through. So does CAT as published (`cat`): one penalty for each source can
# only choose among sources, and here that also costs it the target. With a penalty for each action
# (`cat_action`) the arm folds its elbow and passes inside. Guarded transfer finds the oracle's way.

# %%
comparison.to_frame().round(3)

# %% [markdown]
# An objective of −∞ is a breach of the barrier, which also leaves Theorem 1 without constants:

# %%
print(f"{comparison.theorem1['verdict']}: {comparison.theorem1['reason']}")

# %% [markdown]
# The result depends on δ. At 0.5, a crossing is so brief that every method fails, the oracle too:

# %%
comparison.by_delta

# %% [markdown]
# ## Risk aversion instead of a barrier
#
# RaSF's setting has no rectangle. Six discs add a gamble to the reward: each step in one fails with
# probability 0.035, at a cost of 3. (These numbers and the layout are assumed.) This is a quick
# version, on the coarse grid with two targets; the manual has all eight on the full grid.

# %%
zones = DangerZones(dc.domains.Reacher((24, 19, 5, 5)))
betas, targets = [0, -0.5, -1, -2, -4], [(0, 0.22), (0.1, -0.1)]
bands = {
    scores: dc.report.beta_bands(
        dc.report.sweep_beta(zones, betas, scores, targets=targets, episodes=30)
    )
    for scores in ("mean_variance", "categorical")
}
_, (left, right) = pyplot.subplots(1, 2, figsize=(10, 3.5), layout="constrained")
dc.report.plot_beta_bands(bands, "failures", left)
dc.report.plot_beta_bands(bands, "distance", right)
pyplot.show()

# %% [markdown]
# Aversion buys fewer failures with distance, but not dependably on so coarse a grid: at β = −4 the
# categorical scores fail as often as GPI. On the full grid both fail far less. Here is one of its
# targets, which lies in a disc, at β = −2. GPI crosses the disc, and RaSF goes round it.

# %%
zones, target = DangerZones(arm), (0.1, -0.1)
library = dc.Library.from_tasks([zones.task(source) for source in arm.sources])
scores = risk_scores(library, zones.task(target), [0, -2])
runs = {
    name: arm.simulate(table, target) for name, table in zip(["gpi", "rasf"], scores, strict=True)
}
dc.report.plot_fingertips(runs, zones)
pyplot.show()
