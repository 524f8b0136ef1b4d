# %% [markdown]
# # Dual RL from logged data
#
# In a table, each method of the DICE family is an occupancy program on the log's empirical model.
# Here the true model is known too, so every answer can be judged. It has 50 states and 4 actions,
# and a random walk logs 400 episodes in it. Rewards are noisy, and all actions but 0 burn fuel.
# Throughout, $h = 1 - \gamma$, $\mu$ is the start and $d^D$ is the log's occupancy.

# %%
import numpy as np
import pandas as pd
from matplotlib import pyplot

import dualcat as dc

discount, h = 0.95, 0.05


def logged(seed):
    world = dc.domains.garnet(50, 4, 4, discount=discount, seed=seed)
    env, walk = dc.domains.TabularEnv(world), np.full(world.shape, 0.25)
    rows = dc.simulate(env, walk, 400, discount, seed, max_steps=25, log=True).log
    rows["reward"] += np.random.default_rng(seed).uniform(-1, 1, len(rows))
    return world, dc.from_log(rows.assign(fuel=rows["action"] > 0), discount, like=world)


def both_sides(primal):
    solution = primal.solve()
    print(f"primal {solution.objective:.5f}, dual {primal.dual().solve().objective:.5f}")
    return solution


world, log = logged(0)
oracle = dc.solve(world)
log

# %% [markdown]
# ## DualDICE: the ratios of a given policy
#
# The primal is the policy's flow, and the dual is its action values:
#
# $$\max_d \frac{\langle d, r\rangle}{h}\ \text{ with } d = h\,\mu\pi + \gamma\,\pi P^\top d,
# \qquad \min_Q \langle \mu\pi, Q\rangle\ \text{ with } Q \ge r + \gamma P \pi Q.$$
#
# DualDICE minimises $\frac12 \langle d^D, (\nu - \gamma P\pi\nu)^2\rangle - h\langle\mu\pi,
# \nu\rangle$, whose residual is $w = d^\pi / d^D$. So $\nu$ is the action values of the reward $w$.

# %%
policy = 0.5 * oracle.policy + 0.5 * log.policy
both_sides(dc.dual_q_program(log.mdp, policy))
found = log.estimate(policy)
nu = dc.q_program(log.mdp.with_rewards(found.ratios), policy).solve().q
print(f"from the ratios {np.sum(log.occupancy * found.ratios * log.mdp.rewards) / h:.5f}")
print(f"truth {dc.evaluate(world, policy).objective:.2f}, in [{found.low:.2f}, {found.high:.2f}]")

# %% [markdown]
# ## OptiDICE: the best policy near the log
#
# With $c = \alpha / 2h$ and $A = (r + \gamma P V - V)/h$, the two programs are
#
# $$\max_d \frac{\langle d, r\rangle}{h} - c \sum \frac{(d - d^D)^2}{d^D}, \qquad
# \min_V \langle\mu, V\rangle + c \sum d^D \left(\max(0, 1 + A/2c)^2 - 1\right).$$

# %%
near = 0.1 / (2 * h) * dc.ChiSquared(log.occupancy)
optidice = both_sides(dc.occupancy_program(log.mdp, near))

# %% [markdown]
# ## COptiDICE: the same, within a budget
#
# The primal adds $\langle d, \text{fuel}\rangle \le 0.3$. The dual adds $0.3\lambda$ with
# $\lambda \ge 0$, and takes $\lambda \cdot \text{fuel}$ from $A$. The limit holds in the empirical
# model, which is no promise about the true one.

# %%
frugal = both_sides(dc.occupancy_program(log.mdp, near, [dc.Budget(log.cost("fuel"), 0.3)]))
print(f"true fuel per step {dc.evaluate(world, frugal).occupancy[:, 1:].sum():.3f}")

# %% [markdown]
# ## SMODICE: imitating an expert's states
#
# No reward and none of the expert's actions are needed, only its time $d^E(s)$ in each state. The
# paper bounds $\mathrm{KL}(d(s) \,\|\, d^E)$ by OptiDICE's objective for the reward
# $\log d^E(s)/d^D(s)$, so its dual is OptiDICE's. In a table, the KL itself can be minimised too.

# %%
seen = log.occupancy.sum(axis=1)
expert = 0.99 * oracle.occupancy.sum(axis=1) + 0.01 * seen
imitating = log.mdp.with_rewards(np.log(expert / seen))
smodice = both_sides(dc.occupancy_program(imitating, 1 / (2 * h) * dc.ChiSquared(log.occupancy)))
matching = dc.KL(expert) + 0.01 * dc.ChiSquared(log.occupancy)
direct = both_sides(dc.occupancy_program(log.mdp.with_rewards(np.zeros(50)), matching))
imitators = {"logging policy": log.policy, "SMODICE": smodice, "KL itself": direct}
{
    name: round(dc.evaluate(world, each, dc.KL(expert)).caution, 3)
    for name, each in imitators.items()
}

# %% [markdown]
# ## What a log promises, and what it delivers
#
# We choose policies on a growing share of the episodes, and keep half of them out. CAT needs no
# solve: its sources, the optima of four noisy copies of the task, are only evaluated on the log,
# once they are restricted to the actions that it tried.

# %%
results, checks = [], []
for seed in range(3):
    world, log = logged(seed) if seed else (world, log)
    kept, held_out = log.split(0.5, seed)
    noise = np.random.default_rng(seed).normal(0, 0.2, (4, *world.shape))
    sources = [dc.solve(world.with_rewards(world.rewards + each)).policy for each in noise]
    best = dc.solve(world).objective
    for part in (kept.split(0.05)[0], kept.split(0.25)[0], kept):
        model, weight = part.mdp, 3 / (part.episodes * h)
        library = dc.Library(model, [part.restricted(each) for each in sources])
        chosen = {
            "empirical optimum": dc.solve(model),
            "χ²": dc.solve(model, weight / 2 * dc.ChiSquared(part.occupancy)),
            "KL": dc.solve(model, weight * dc.KL(part.occupancy)),
            "CAT": dc.cat(library, model, 0.1 * dc.Variance()),
        }
        for name, each in chosen.items():
            own, true = (dc.evaluate(mdp, each).expected_return / best for mdp in (model, world))
            results.append((name, part.episodes, own, true))
    fair, optimum = held_out.estimate(chosen["empirical optimum"]), chosen["empirical optimum"]
    true = dc.evaluate(world, optimum).objective
    checks.append((optimum.objective, true, fair.value, fair.low, fair.high))

table = pd.DataFrame(results, columns=["method", "episodes", "on its own log", "in truth"])
figure, axes = pyplot.subplots(1, 2, figsize=(9, 3), sharey=True, layout="constrained")
for ax, column in zip(axes, ["on its own log", "in truth"], strict=True):
    means = table.pivot_table(column, "episodes", "method", sort=False)
    means.plot(ax=ax, logx=True, marker="o", legend=False, title=f"Return {column}")
    ax.axhline(1, color="gray", linestyle=":")
axes[0].set_ylabel("share of the true oracle's")
figure.legend(means.columns, loc="outside right center", frameon=False)
pyplot.show()
# %% [markdown]
# A policy that is chosen on a log exploits that log's luck, so the log flatters it. The episodes
# that were held out do not. Here is the empirical optimum of 200 episodes, on each model.

# %%
pd.DataFrame(checks, columns=["own log", "truth", "held out", "low", "high"]).round(2)

# %% [markdown]
# `benchmarks/logged_study.py` runs the full study, on 200 models and up to 2,000 episodes, and the
# manual's findings set it beside each paper's claim.
