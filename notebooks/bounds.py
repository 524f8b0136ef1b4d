# %% [markdown]
# # Is Theorem 1 true, how tight is it, and where does it break?
#
# The theorem bounds how far CAT falls from the cautious oracle, in every state and action. We check
# it on one problem, then on hundreds, and then try to break it. See `docs/findings/theorem.md`.

# %%
from matplotlib import pyplot

import dualcat as dc

problem = dc.report.load_problem("gridworld")
test = problem.tests[0]
dc.check_theorem1(problem.library, test.mdp, test.caution)

# %% [markdown]
# It holds, but with so much room that a wrong bound would have passed too. Small random problems,
# some with a source equal to the task, press harder.

# %%
names = ["theorem1", "theorem1_tight", "lemma5", "lemma6", "bound_b", "bound_c", "bound_d"]
swept = dc.theory.sweep(600, claims=names, progress=False)
swept.to_frame().round(3)

# %%
_, (left, right) = pyplot.subplots(1, 2, figsize=(9, 3.4), sharey=True, layout="constrained")
dc.report.plot_tightness(swept, "theorem1", "c", left)
dc.report.plot_tightness(swept, "theorem1", "distance", right)
pyplot.show()

# %% [markdown]
# ## A claim of your own
#
# No gap came near Theorem 1's bound. Perhaps a third of that bound would do?

# %%
third = dc.Claim(
    "third",
    gap=lambda x: abs(x.shortfall),
    bound=lambda x: (
        (2 * x.optimal_distances.min() / x.leak + 4 * x.constants.lipschitz + x.constants.bound) / 3
    ),
)
dc.theory.sweep(200, claims=third, progress=False).to_frame().round(3)

# %% [markdown]
# Random problems are poor witnesses. The search maximises gap/bound, and shrinks what it finds to
# few states and round numbers.

# %%
dc.theory.search(third, evaluations=4000, progress=False)

# %% [markdown]
# ## Another reading of the paper
#
# Eq 16, as printed, weighs the oracle's caution $1/(1-\gamma)$ times more than CAT's. Under that
# reading the theorem itself is false, on two states, with the source equal to the task.

# %%
find = dc.theory.search("theorem1", scale="printed", progress=False)
print(find.check.reason)
print(find.scenario.to_toml())

# %% [markdown]
# That text is a problem file for `dualcat compare`. With both cautions on one scale, which is our
# convention, the same problem satisfies the theorem.

# %%
x = find.check.instance
dc.check_theorem1(x.library, x.task, x.caution)
