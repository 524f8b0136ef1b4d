# %% [markdown]
# # An MDP as linear programs
#
# A machine wears out. Running it pays while it works, and repairing it costs. We pose this as two
# pairs of LPs, see that the programs in each pair are dual, and read from the multipliers what
# dynamic programming does not tell. Throughout, $\mu$ is the start and $\gamma$ the discount.

# %%
import cvxpy as cp
import numpy as np
import pandas as pd

import dualcat as dc

run = [[0.7, 0.3, 0, 0], [0, 0.6, 0.4, 0], [0, 0, 0.5, 0.5], [0, 0, 0, 1]]
repair = [[1, 0, 0, 0]] * 4
mdp = dc.MDP(
    np.stack([run, repair], axis=1),
    rewards=[[10, -5], [8, -6], [6, -14], [0, -15]],
    discount=0.9,
    start=[1, 0, 0, 0],
    states=["new", "used", "worn", "broken"],
    actions=["run", "repair"],
)
best = dc.solve(mdp)
ax = dc.report.plot_flow(best)
# %% [markdown]
# ## The V-LP and the occupancy LP
#
# The optimal values are the least $V$ that no action can improve on. There is a row for each pair.

# %%
primal = dc.value_program(mdp)
primal

# %%
primal.latex(rows=True)

# %% [markdown]
# Give each row a multiplier $d(s,a) \ge 0$, and the dual is a program over flows: $d$ is the
# discounted share of time in each pair. Its matrix is the transpose of the one above.

# %%
dual = primal.dual()
dual

# %%
dual.latex(rows=True)

# %% [markdown]
# ## Strong duality
#
# We give one program to a simplex solver and the other to an interior-point solver, and keep their
# own numbers, unpolished. They find one optimum, and each one's multipliers are the other's
# variable.

# %%
values, flows = primal.solve("HIGHS", polish=False), dual.solve("CLARABEL", polish=False)
print(f"HiGHS's minimum {values.raw.objective:.6f}, Clarabel's maximum {flows.raw.objective:.6f}")
bellman, flow = primal.problem.constraints[0], dual.problem.constraints[0]
pd.DataFrame(
    {
        "V (HiGHS)": values.raw.variable,
        "flow's multipliers (Clarabel)": flow.dual_value,
        "time in state (Clarabel)": flows.raw.variable.sum(axis=1),
        "Bellman's multipliers (HiGHS)": bellman.dual_value.reshape(mdp.shape).sum(axis=1),
    },
    index=mdp.states,
).round(4)

# %% [markdown]
# With only two states, both feasible sets can be drawn. Each corner is a deterministic policy.

# %%
small = dc.MDP(
    [[[0.6, 0.4], [0.95, 0.05]], [[0, 1], [0.9, 0.1]]],
    rewards=[[10, 5], [2, -1]],
    discount=0.7,
    states=["good", "bad"],
    actions=["run", "service"],
)
panels = dc.report.plot_polytope(dc.solve(small))
# %% [markdown]
# ## Complementary slackness
#
# An action's slack is what one use of it loses, and only actions without slack carry flow:
#
# $$d(s,a) \cdot \Bigl( V(s) - r(s,a) - \gamma \sum_{s'} P(s' \mid s,a)\, V(s') \Bigr) = 0.$$

# %%
best.to_frame(by="pair").round(3)

# %% [markdown]
# ## One policy: the Q-LP and its dual
#
# Fix a policy $\pi$, here "repair as soon as it is used", and the same construction gives its
# action values and its occupancy.

# %%
eager = dc.q_program(mdp, [0, 1, 1, 1])
eager

# %%
eager.dual()

# %%
q, d = eager.solve("HIGHS").raw, eager.dual().solve("CLARABEL").raw
print(f"minimum {q.objective:.6f}, maximum {d.objective:.6f}; the best is {best.objective:.6f}")

# %% [markdown]
# ## Constraints and their prices
#
# Let the machine be broken for at most 2% of the time, and be repaired for at most 15% in any one
# state. A price is the return gained per unit that its row is loosened.

# %%
limited = dual.subject_to(
    downtime=dc.Budget(mdp.mask(["broken"]), 0.02), workshop=lambda d: d[:, 1] <= 0.15
)
limited

# %%
limited.solve().to_frame(by="constraint").round(3)

# %% [markdown]
# ## The regularised pair
#
# Subtract a divergence from a reference occupancy $\bar d$, and the policy turns soft. In the dual,
# the Bellman inequalities turn into a smooth penalty on the advantage $A$, the caution's conjugate:
#
# $$(c \cdot \mathrm{KL})^*(A) = c \sum_{s,a} \bar d(s,a)\, e^{A(s,a)/c - 1}.$$

# %%
reference = dc.evaluate(mdp, np.full(mdp.shape, 0.5)).occupancy
soft = dc.occupancy_program(mdp, 10 * dc.KL(reference))
soft

# %%
soft.dual()

# %%
top, bottom = soft.solve("CLARABEL"), soft.dual().solve("SCS")
print(f"Clarabel's maximum {top.raw.objective:.3f}, SCS's minimum {bottom.raw.objective:.3f}")
top.to_frame().round(3)

# %% [markdown]
# The multipliers are no longer the policy's values, but prices that include the caution. On a
# grid with a barrier on the time in danger, they dip around the dangerous cells.

# %%
grid = dc.domains.Grid("......\n..xx..\nS.xx.G\n..xx..\n......", 0.9, rewards={"x": 0.3})
panels = dc.report.plot_values(dc.solve(grid.mdp, dc.Barrier(grid.danger, 0.1)))
# %% [markdown]
# ## Sensitivity
#
# The multipliers are also the derivatives of the optimum $J$, so they need no further solve:
#
# $$\frac{\partial J}{\partial r} = \frac{d}{1-\gamma}, \qquad
# \frac{\partial J}{\partial \mu} = V, \qquad
# \frac{\partial J}{\partial P(s' \mid s,a)} =
# \frac{d(s,a)}{1-\gamma} \bigl(r + \gamma V(s')\bigr).$$

# %%
stay, wear = best.gradient.transitions.toarray()[0, :2]
print(f"cutting a new machine's wear from 30% to 29% gains about {0.01 * (stay - wear):.3f}")
patient = dc.solve(mdp.with_discount(0.9 + 1e-6))
print(f"dJ/dγ is {best.gradient.discount:.1f}; by difference", end=" ")
print(f"{(patient.objective - best.objective) / 1e-6:.1f}")
low, high = best.stable_range([[0, 1]] * 4)
print(f"the policy stays optimal while a subsidy on repairs lies in [{low:.2f}, {high:.2f}]")

# %% [markdown]
# ## Recipe: approximate LP
#
# Confine $V$ to the span of a few features, $V = \Phi w$. Every feasible $V$ lies above the optimal
# one, so the answer is an upper bound.

# %%
features, w = np.vander(np.arange(4), 2), cp.Variable(2)
approximate = primal.subject_to(span=lambda v: v == features @ w).solve()
pd.DataFrame(
    {"Φw": features @ w.value, "optimal": best.values, "greedy policy": approximate.values},
    index=mdp.states,
).round(2)

# %% [markdown]
# ## Recipe: inverse RL
#
# Which rewards would make the eager policy optimal? Those with no negative slack. Slack is linear
# in the rewards, through the policy's successor features $\psi$, so the smallest change is an LP.

# %%
successors = dc.successor_program(mdp, eager.policy, np.eye(8).reshape(4, 2, 8)).solve()
slack_of = (successors.values[:, None] - successors.psi).reshape(8, 8)
change = cp.Variable(8)
explains = slack_of @ (mdp.rewards.ravel() + change) >= 0
cp.Problem(cp.Minimize(cp.norm1(change)), [explains]).solve("HIGHS")
pd.DataFrame(change.value.reshape(mdp.shape), mdp.states, mdp.actions).round(3) + 0

# %% [markdown]
# To take a program elsewhere, `limited.write("machine.lp")` saves it for any LP solver, and
# `print(limited.latex())` gives its source for a paper.
