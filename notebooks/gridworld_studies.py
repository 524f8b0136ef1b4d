# %% [markdown]
# # The CAT paper's gridworld studies
#
# The paper's layouts are not published, so these are ours. Each study is a shipped problem, and
# each is run again on a few random layouts; `docs/findings/gridworlds.md` has larger populations.

# %%
from matplotlib import pyplot

import dualcat as dc
from dualcat.report import compare_layouts, compare_problem, plot_tests, summarise_layouts

pyplot.rc("figure", dpi=75)

# %% [markdown]
# ## Three sources and ten test tasks (Figures 4 and 5)
#
# The sources are risk-neutral optima, each for a block of its own.

# %%
ten = compare_problem("ten_tasks")
dc.report.plot_sources(ten.problem)
pyplot.show()

# %% [markdown]
# **Claim:** CAT is risk-aware on almost all tasks, and the baseline, which penalises the variance
# of the return, often is not.
#
# **Result:** CAT goes round the block on nine tasks, where risk-neutral GPI does on eight. Near the
# goal every source crosses the block, and so does CAT. The baseline has one weight for all ten
# tasks here. It is as safe, but on the central block only because it never leaves the start.

# %%
plot_tests(ten, ["cat", "baseline"])
pyplot.show()

# %%
summarise_layouts(ten.to_frame()).round(3)

# %% [markdown]
# With random blocks in the sources too, CAT gains much less over GPI. `safer` and `riskier` count
# the tasks on which a method fails ten points less or more often than GPI.

# %%
summarise_layouts(compare_layouts("ten_tasks", 5)).round(3)

# %% [markdown]
# ## Without slip (Figure 7)
#
# **Claim:** the return has no variance, so mean-variance transfer is risk-neutral; CAT still sees
# the danger.
#
# **Result:** the first half holds on every layout. The second holds here, but on most random
# layouts where GPI crosses the block, CAT does too.

# %%
plot_tests(compare_problem("deterministic"), ["gpi", "baseline", "cat"])
pyplot.show()

# %%
summarise_layouts(compare_layouts("deterministic", 30)).round(3)

# %% [markdown]
# ## One library under each caution (Figure 3)
#
# **Claim:** the same risk-neutral sources serve tests with any kind of caution, or none.
#
# **Result:** here CAT goes round the block under all three; on random layouts, whose mean gaps
# follow, it is close to GPI. The variance's oracle never goes to the goal at all, because the
# goal's reward is the largest part of the variance.

# %%
plot_tests(compare_problem("three_cautions"), ["cat", "oracle"])
pyplot.show()

# %%
rows = compare_layouts("three_cautions", 30)
rows.groupby("test", sort=False).apply(summarise_layouts)["gap"].unstack().round(3)

# %% [markdown]
# ## A sweep of the weight c
#
# The oracle's curve is the best return at each time in danger. CAT can only switch between sources:
# it stays near GPI's point, and then jumps. On the task "near the goal", the jump comes only at a
# weight above 150.

# %%
tests = {test.name: test for test in ten.problem.tests}
_, panels = pyplot.subplots(1, 2, figsize=(11, 3.8), layout="constrained")
for name, ax in zip(["central block", "near the goal"], panels, strict=True):
    sweep = dc.report.sweep_weight(
        ten.problem.library,
        tests[name].mdp,
        dc.Barrier(tests[name].danger, delta=0.5),
        weights=[0, 1, 1.4, 2, 4, 7, 15, 50, 150, 500],
        methods=["gpi", "cat", "cat_action", "guarded"],
    )
    dc.report.plot_sweep(sweep, ax=ax).set_title(name)
