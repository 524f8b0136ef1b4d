# %% [markdown]
# # CAT against the oracle
#
# An agent has learned three ways across Gymnasium's slippery 8×8 FrozenLake. Now it must cross
# under a new reward, and with a barrier on falling through the ice. How near does transfer come to
# the best possible policy?

# %%
import gymnasium
from matplotlib import pyplot

import dualcat as dc

env = gymnasium.make("FrozenLake-v1", map_name="8x8")
lake = dc.from_gymnasium(env, discount=0.99)
holes, goal = (env.unwrapped.desc.ravel() == cell for cell in (b"H", b"G"))
lake

# %% [markdown]
# Tasks share the lake and differ in what a step and a fall cost. The sources are their
# risk-neutral optima.


# %%
def task(step=0.0, fall=0.0):
    falls = (lake.transitions @ holes).reshape(lake.shape)
    on_ice = ~(holes | goal)[:, None]
    return lake.with_rewards(lake.rewards - on_ice * (step + fall * falls))


sources = {"plain": task(), "hasty": task(step=0.01), "wary": task(fall=1)}
library = dc.Library.from_tasks(sources.values(), names=sources)
hurried, caution = task(step=0.005), 0.5 * dc.Barrier(holes, delta=0.5)

# %% [markdown]
# The oracle maximises the return less the caution, and proves how near it came.

# %%
oracle = dc.solve(hurried, caution)
print(f"objective {oracle.objective:.6f}, within {oracle.gap:.0e} of the optimum")

# %% [markdown]
# `compare` measures each source and each transfer method against it.

# %%
report = dc.compare(library, hurried, caution, goal=goal, horizon=200)
report

# %% [markdown]
# CAT drops the hasty source, which breaches the barrier. But it then takes the action with the best
# return under either of the others, and the caution, one number for each source, cannot see where
# that leads: it falls in more often than GPI. With the caution scored for each action
# (`cat_action`), or with guarded transfer, the gap all but closes.

# %%
layout = dc.domains.Layout.in_rows(8, 8, ["left", "down", "right", "up"], lake)
dc.report.plot_policies(report, ["oracle", "gpi", "cat", "guarded"], layout=layout)
pyplot.show()

# %% [markdown]
# Theorem 1 holds all the same, since its bound is far above the gap. Each line joins a claim's two
# sides: the shorter it is, the more the claim says.

# %%
dc.report.plot_bounds(report)
pyplot.show()
