# %% [markdown]
# # Benchmark your method
#
# From a method of seven lines to the main table and figure of a paper, on two domains that are not
# dualcat's: Gymnasium's FrozenLake, and MO-Gymnasium's resource gathering.

# %%
import mo_gymnasium
import numpy as np
from gymnasium import logger
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from matplotlib import pyplot

import dualcat as dc

logger.min_level = logger.ERROR
pyplot.rc("figure", dpi=80)

# %% [markdown]
# ## The method
#
# It takes a library of source policies, a task and a caution. Ours charges a price $\lambda$ for
# danger, runs generalised policy improvement on $r - \lambda \cdot \text{danger}$, and keeps the
# price with the best objective.


# %%
def priced(library, task, caution):
    danger = caution.danger_in(task).reshape(task.n_states, -1)
    plans = []
    for price in (0, 0.1, 1, 10):
        charged = task.with_rewards(task.rewards - price * danger)
        plans.append(dc.evaluate(task, dc.gpi(library, charged), caution))
    return max(plans, key=lambda plan: plan.objective)


# %% [markdown]
# ## Thirty frozen lakes
#
# Each seed draws a lake and three risk-neutral sources. The caution is a barrier on the discounted
# share of time $x$ in a hole:
#
# $$J = \text{return} + 0.05 \log(0.05 - x).$$


# %%
def lake(seed):
    cells = generate_random_map(6, p=0.9, seed=seed)
    task = dc.from_gymnasium("FrozenLake-v1", 0.95, desc=cells)
    holes, goal = (np.array(list("".join(cells))) == letter for letter in "HG")
    targets = [35, *np.random.default_rng(seed).choice(np.flatnonzero(~holes), 2)]
    library = dc.Library.from_tasks([task.with_rewards(task.mask([cell])) for cell in targets])
    caution = 0.05 * dc.Barrier(holes, delta=0.05)
    return {"library": library, "task": task, "caution": caution, "goal": goal}


study = dc.study(
    lake, seeds=30, methods=["gpi", "cat"], transfers={"priced": priced}, progress=False
)
study

# %% [markdown]
# The gap is to the certified optimum of $J$. One breach of the barrier makes a mean gap infinite,
# and no return makes up for it.

# %%
study.plot()
pyplot.show()

# %% [markdown]
# The methods met the same lakes, so the test is paired. Its p-values are corrected for the three
# comparisons.

# %%
study.paired("priced", "gap")

# %%
print(study.latex())

# %% [markdown]
# ## An environment without a table
#
# `from_simulator` tries every action in every state that it finds. The vector reward (killed, gold,
# gem) becomes features, so each seed can draw its own prices for gold and gems.

# %%
env = mo_gymnasium.make("resource-gathering-v0")
log = dc.from_simulator(env, discount=0.95, samples=300)
parts = [log.mdp.with_rewards(log.features() @ weights) for weights in np.eye(3)]
library = dc.Library.from_tasks(parts, log.features(), names=["hide", "gold", "gem"])
caution = 0.02 * dc.Barrier(-parts[0].rewards, delta=0.004)
log.summary()


# %%
def errand(seed):
    gold, gem = np.random.default_rng(seed).random(2)
    return {"library": library, "task": library.task([0, gold, gem]), "caution": caution}


study = dc.study(
    errand, seeds=30, methods=["gpi", "cat"], transfers={"priced": priced}, progress=False
)
study

# %%
study.plot()
pyplot.show()

# %%
study.paired("priced", "gap")

# %% [markdown]
# The mean gap is smaller than GPI's and CAT's, but thirty tasks do not show that at the 5% level.
#
# ## Back in the real environment
#
# The model is an estimate, so check what it predicts.

# %%
best = dc.solve(log.mdp)
print(f"The model predicts {best.expected_return:.3f}.")
print(dc.simulate(env, best, episodes=500, discount=0.95))
