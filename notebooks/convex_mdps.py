# %% [markdown]
# # Convex MDPs
#
# Many goals are no sum of rewards, but all of these are convex in the occupancy $d$:
#
# $$\max_d\ \frac{\langle d, r\rangle}{1 - \gamma} - c\,\rho(d).$$
#
# Each takes a few lines, and each answer comes with a proven gap. The world starts at the top
# left, pays at the top right, and has a quiet room behind a wall.

# %%
import cvxpy as cp
import numpy as np
import pandas as pd
from matplotlib import pyplot
from matplotlib.colors import PowerNorm

import dualcat as dc

drawing = """
    S . . . . . G
    . . . . . . .
    . # # # # # .
    . . . . . # .
    . . . . . # .
"""
grid = dc.domains.Grid(drawing, rewards={".": 0, "G": 1}, ends="", discount=0.95)
task, idle = grid.mdp, grid.mdp.with_rewards(np.zeros(grid.mdp.n_states))
rows, columns = np.array(list(task.states)).T


def show(solutions):
    figure, axes = pyplot.subplots(1, 2, figsize=(9, 3), layout="constrained")
    for ax, (title, solution) in zip(axes, solutions.items(), strict=True):
        time = np.full((5, 7), np.nan)
        time[rows, columns] = solution.occupancy.sum(axis=1)
        image = ax.imshow(time, cmap="Blues", norm=PowerNorm(0.5, vmin=0, vmax=0.8))
        ax.set(title=title, facecolor="dimgray", xticks=[], yticks=[])
    figure.colorbar(image, ax=axes, label="share of time", ticks=[0, 0.01, 0.05, 0.2, 0.5])


# %% [markdown]
# ## Exploration
#
# With no reward, maximise the entropy of the time spent in each state:
# $\rho = \sum_s d(s) \log d(s)$. A random walk lingers near its start, and the optimum spends
# its time almost evenly.

# %%
spread = dc.NegativeEntropy("states")
walk = dc.evaluate(idle, np.full(idle.shape, 1 / 4), spread)
explorer = dc.solve(idle, spread)
show(
    {f"random walk: {-walk.caution:.2f} nats": walk, f"optimum: {-explorer.caution:.2f}": explorer}
)

# %% [markdown]
# ## Soft RL
#
# The entropy of the policy, $\rho = \sum d \log \pi$, gives soft RL at the temperature
# $c\,(1 - \gamma)$.

# %%
softness = dc.NegativeEntropy("policy") / (1 - task.discount)
show({f"temperature {t}": dc.solve(task, t * softness) for t in (0.05, 0.7)})

# %% [markdown]
# ## Apprenticeship
#
# An expert likes the quiet room, and we see only where it spends its time. The apprentice earns
# what it can within a total variation of that:
# $\frac12 \sum_s \lvert d(s) - \bar d(s)\rvert \le 0.3$.

# %%
expert = dc.solve(task.with_rewards(1.0 * task.mask([(4, 4)])), 0.05 * softness)
seen = expert.occupancy.sum(axis=1)
apprentice = dc.solve(task, constraints=[dc.TotalVariation(seen) <= 0.3])
show({"expert": expert, f"apprentice: return {apprentice.expected_return:.1f}": apprentice})

# %% [markdown]
# ## Fairness
#
# Three clients each want the agent's time in their own corner, and $x_k$ is what client $k$ gets.
# The largest total serves little but the nearest. Nash's welfare, $\sum_k \log x_k$, and the
# least share, $\min_k x_k$, serve all three.

# %%
corners = {"near": (4, 0), "middle": (0, 6), "far": (4, 6)}
clients = np.array([task.mask([corner]) for corner in corners.values()], dtype=float)
welfares = {"total": cp.sum, "Nash": lambda x: cp.sum(cp.log(x)), "least": cp.min}
shares = {}
for name, welfare in welfares.items():
    fair = dc.solve(idle, dc.Caution(list(clients), lambda x, welfare=welfare: -welfare(x)))
    shares[name] = clients @ fair.occupancy.sum(axis=1)
pd.DataFrame(shares, list(corners)).T.round(3)

# %% [markdown]
# ## Experiment design
#
# A robot measures a field that is linear in $\phi(s) = (1, \text{row}, \text{column})$.
# The D-optimal design maximises $\log\det \sum_s d(s)\,\phi(s)\phi(s)^\top$, and so goes to the
# corners. `Caution.of` takes the function as written, and finds the few statistics that it reads.

# %%
features = np.column_stack([np.ones(task.n_states), rows, columns])


def uncertainty(d):
    return -cp.log_det(features.T @ cp.diag(cp.sum(d, axis=1)) @ features)


design = dc.Caution.of(uncertainty)
plans = {"explorer": dc.evaluate(idle, explorer.policy, design), "design": dc.solve(idle, design)}
show({f"{name}: log det {plan.objective:.2f}": plan for name, plan in plans.items()})

# %% [markdown]
# ## The dual in V
#
# With $A = (r + \gamma P V - V)/(1 - \gamma)$ and $\rho^*$ the conjugate of $c\rho$, each program
# has the dual
#
# $$\min_V\ \mu \cdot V + \rho^*(A).$$
#
# It is a CVXPY problem too. Here Clarabel solves it as it stands, and finds the same optimum.

# %%
cautions = {
    "state entropy": 10 * spread,
    "soft RL": 0.05 * softness,
    "χ²": dc.ChiSquared(walk.occupancy),
    "total variation": 10 * dc.TotalVariation(seen),
    "log det": 5 * design,
}
optima = {}
for name, caution in cautions.items():
    program = dc.occupancy_program(task, caution)
    best, least = program.solve(), program.dual().problem.solve("CLARABEL")
    optima[name] = {"max over d": best.objective, "min over V": least, "gap": f"{best.gap:.0e}"}
pd.DataFrame.from_dict(optima, orient="index").round(4)
