# %% [markdown]
# # The price of safety
#
# On the slippery 8×8 FrozenLake, the quick way to the goal passes holes. What does it cost to fall
# in less often? We limit the chance of falling, see why a barrier does not, and then price it.

# %%
import gymnasium
import numpy as np
import pandas as pd
from matplotlib import pyplot

import dualcat as dc

env = gymnasium.make("FrozenLake-v1", map_name="8x8")
lake = dc.from_gymnasium(env, discount=0.98)
holes, goal = (env.unwrapped.desc.ravel() == cell for cell in (b"H", b"G"))
falls = (lake.transitions @ holes).reshape(lake.shape) * ~holes[:, None]

# %% [markdown]
# ## Fail in at most 1% of episodes
#
# $$\max_\pi\ \mathbb{E} \sum_t \gamma^t r_t \quad\text{subject to}\quad
# \Pr(\text{ever in a hole}) \le 0.01$$

# %%
safe = dc.solve(lake, constraints=[dc.Chance(holes, 0.01)])
safe.policy

# %% [markdown]
# The best policy has a clock: it takes its risks early, while the goal is still worth much. A
# barrier at the same 1% limits something else, the *discounted share of time* in a hole, in which a
# late fall hardly counts.

# %%
answers = {
    "no limit": dc.solve(lake),
    "barrier at 1%": dc.solve(lake, 1e-4 * dc.Barrier(holes, 0.01)),
    "chance at most 1%": safe,
}
pd.DataFrame(
    {
        "return": found.expected_return,
        "time in a hole": found.occupancy[holes].sum(),
        "episodes that fall": dc.reach_probability(lake, found, holes, None),
    }
    for found in answers.values()
).set_axis(list(answers)).round(4)

# %% [markdown]
# ## Budgets and their prices
#
# `falls` is the chance that a step ends in a hole, so its discounted sum is the discounted chance
# of falling. A budget limits a cost *per step*, which is 1 − γ times that sum.

# %%
per_step = 1 - lake.discount


def within(risk):
    return dc.solve(lake, constraints=[dc.Budget(falls, per_step * risk, "falls")])


risks = [0.1, 0.03, 0.01, 0.002]
solutions = [within(risk) for risk in risks]
pd.DataFrame(
    {
        "return": [solution.objective for solution in solutions],
        "price": [round(per_step * solution.prices[0], 4) for solution in solutions],
        "gap": [solution.gap for solution in solutions],
    },
    pd.Index(risks, name="risk allowed"),
)

# %% [markdown]
# The price is the return gained per unit of risk allowed. The first budget does not bind, so it is
# free. The tighter ones keep the agent to the shore, and each bit of safety costs more.

# %%
layout = dc.domains.Layout.in_rows(8, 8, ["left", "down", "right", "up"], lake)
for place in (0, -1):
    ax = dc.report.plot_policy(solutions[place], holes, goal, layout=layout)
    ax.set_title(f"risk at most {risks[place]}")

# %% [markdown]
# ## The whole frontier
#
# Every budget's answer lies on one broken line, and its price is the slope there. Each vertex is a
# deterministic policy; between two, the best policy randomises.

# %%
trade = dc.frontier(lake, [-falls, lake.rewards], names=["−falls", "goal"])
_, ax = pyplot.subplots(layout="constrained")
ax.plot(-trade.points[:, 0], trade.points[:, 1], "k.-")
ax.set(xlabel="discounted chance of falling", ylabel="return")
for risk, solution in zip(risks[1:], solutions[1:], strict=True):
    near = risk + np.array([-0.002, 0.002])
    tangent = solution.objective + per_step * solution.prices[0] * (near - risk)
    ax.plot(near, tangent, color="gray", linewidth=5, alpha=0.5)
    (dot,) = ax.plot(risk, solution.objective, "ks", markerfacecolor="white")
ax.legend([ax.lines[0], dot], ["frontier", "a budget's answer, and its price"])
trade

# %% [markdown]
# ## Limits that conflict
#
# The safe route hugs the east shore. Suppose that the ice is thin there, so we limit the time on
# the shore as well as the falls, and still ask for a return of at least 0.15.

# %%
shore = (np.arange(64) % 8 == 7) & ~goal
arrives = dc.Budget(-lake.rewards, -per_step * 0.15, "arrival")
limits = [arrives, dc.Budget(falls, per_step * 0.01, "falls"), dc.Budget(shore, 0.05, "shore")]
try:
    dc.solve(lake, constraints=limits)
except dc.InfeasibleError as error:
    print(error)

# %% [markdown]
# The frontier of all three shows what can be had instead. Each dot is one of its vertices.

# %%
names = ["goal", "−falls", "−shore"]
options = dc.frontier(lake, [lake.rewards, -falls, -1.0 * shore], names=names)
earned, fallen, ashore = np.abs(options.points.T)
figure, ax = pyplot.subplots(layout="constrained")
dots = ax.scatter(fallen, per_step * ashore, c=earned, s=18)
ax.set(xlabel="discounted chance of falling", ylabel="share of time on the shore")
figure.colorbar(dots, label="return")
pyplot.show()

# %% [markdown]
# ## Without a discount
#
# An agent with all the time in the world need take no risk at all. A deadline is what makes safety
# dear. Here is the best chance of reaching the goal within so many steps, or ever.

# %%
{
    steps: round(dc.chance_program(lake, reach=goal, horizon=steps).solve().objective, 6)
    for steps in (50, 100, 200, None)
}
