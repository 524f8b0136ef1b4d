# %% [markdown]
# # An MDP as linear programs
#
# A machine wears out. Running it pays while it works, and repairing it costs. We pose its optimal
# values and its optimal occupancy as two LPs, see that each is the other's dual, and then add a
# constraint that dynamic programming could not take.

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
mdp

# %% [markdown]
# ## Primal and dual
#
# The V-LP minimises the start's value over all $V$ that dominate their own Bellman backup. The
# occupancy LP maximises the return over all flows $d$. Both are ordinary CVXPY problems.

# %%
primal, dual = dc.value_program(mdp), dc.occupancy_program(mdp)
with np.printoptions(precision=1):
    print(primal.problem)

# %%
values, flows = primal.solve("HIGHS", polish=False), dual.solve("CLARABEL", polish=False)
flows

# %% [markdown]
# These are two unrelated solvers' own numbers, unpolished. They have one optimum,
# and each one's multipliers are the other's variable.

# %%
print(f"V-LP {values.raw.objective:.6f}, occupancy LP {flows.raw.objective:.6f}")
pd.DataFrame(
    {
        "V": primal.variable.value,
        "duals of the flow": dual.problem.constraints[0].dual_value,
        "d": dual.variable.value.sum(axis=1),
        "duals of the V-LP": primal.problem.constraints[0]
        .dual_value.reshape(mdp.shape)
        .sum(axis=1),
    },
    index=mdp.states,
).round(4)

# %% [markdown]
# ## Slack
#
# An action's slack in the V-LP is what it loses against the best one. Only actions without slack
# carry flow.

# %%
pairs = pd.MultiIndex.from_product([mdp.states, mdp.actions], names=["state", "action"])
slack = values.values[:, None] - values.q
pd.DataFrame({"slack": slack.ravel(), "occupancy": flows.occupancy.ravel()}, pairs).round(4).abs()

# %% [markdown]
# ## One policy: the Q-LP and its dual
#
# Fix a policy, here "repair as soon as it is used", and the same pair gives its action values and
# its occupancy. It never visits the last two states, and its action values are right there too.

# %%
eager = [0, 1, 1, 1]
q, d = dc.q_program(mdp, eager).solve(), dc.dual_q_program(mdp, eager).solve()
pd.DataFrame(
    {
        "Q": q.q.ravel(),
        "duals of the dual Q-LP": d.duals.ravel(),
        "d": d.occupancy.ravel(),
        "duals of the Q-LP": q.duals.ravel(),
    },
    pairs,
).round(4)

# %% [markdown]
# ## Your own constraint
#
# Allow the machine to be broken for at most 2% of the discounted time. The best policy now
# randomises in one state, and the price is the return gained per unit of the limit.

# %%
limited = dual.subject_to(cp.sum(dual.variable[mdp.mask(["broken"])]) <= 0.02).solve()
limited

# %%
looser = dc.solve(mdp, constraints=[dc.Budget(mdp.mask(["broken"]), 0.021)])
print(f"price {limited.prices[0]:.3f}")
print(f"finite difference {(looser.objective - limited.objective) / 0.001:.3f}")
