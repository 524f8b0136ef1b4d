"""What Reacher's report says in words, so that a reader of the CAT paper can judge its figures."""

from dualcat.report.experiments.reacher import ReacherComparison

DEFINITIONS = {
    "oracle": "the certified optimum of return less caution, on the model",
    "gpi": "risk-neutral transfer: the action that any source values most",
    "cat": "CAT as published: the same, less one penalty for each source, for its time in danger "
    "from the start",
    "cat_state": "CAT with each source's time in danger counted from the present state",
    "cat_action": "CAT with it counted from the present state and action",
    "baseline": "transfer that penalises the return's variance, and does not see the rectangle",
    "rasf": "RaSF's mean-variance transfer, which does not see the rectangle",
    "guarded": "our method: the best mixture of the sources and a few improvements on them, which "
    "keeps within the barrier on the model",
}
OWN = (
    "your own method. The arm takes the likeliest action of its interpolated policy, while for "
    "GPI and CAT it interpolates their scores, so equal tables may differ in the simulator"
)
LEGEND = (
    "Failure, final distance (m) and return are the simulator's; the model's are in brackets.",
    "An episode fails if the fingertip touches the rectangle, even between two physics substeps.",
    "The objective and its gap to the oracle's are the model's; -inf is a breach of the barrier.",
)


def setting(task: ReacherComparison) -> list[str]:
    """Return the parameters, and how this experiment departs from the paper's."""
    return [
        "γ = {discount:g}, c = {weight:g} and δ = {delta:g}. The caution is -c log(δ - x), where x "
        "is the discounted share of time in the rectangle. The CAT paper gives no δ for Reacher, "
        "so δ is our assumption, and so are the rectangles.".format(**task.settings),
        "Tables on a grid of angles and speeds replace the paper's neural networks, so this tests "
        "its rule for transfer, and not its learning.",
    ]


def definitions(task: ReacherComparison) -> list[str]:
    """Return a line on each method."""
    return [f"{name}: {DEFINITIONS.get(name, OWN)}." for name in task.figures]


def findings(task: ReacherComparison) -> list[str]:
    """Return where the model is wrong, why CAT does what it does, and the claims' verdicts."""
    found = [
        "! Model and simulator disagree on {}: {model_failure:.0%} of episodes fail in the model, "
        "and {failure:.0%} in the simulator. Trust the simulator.".format(
            name, **task.figures[name]
        )
        for name in task.disagreements
    ]
    if "cat" in task.figures:
        found.append(_about_cat(task))
    found.append("Theorem 1 on the model: {verdict}; {reason}.".format(**task.theorem1))
    verdict = "{} on the model: {verdict}; {reason}."
    return found + [verdict.format(name, **check) for name, check in task.claims.items()]


def _about_cat(task: ReacherComparison) -> str:
    sources, own = task.time_in_danger["sources"], task.time_in_danger["methods"]["cat"]
    shares = ", ".join(f"{share:.3f} for {name}" for name, share in sources.items())
    text = f"The sources' x is {shares}. CAT drops any at δ or above, and its own x is {own:.3f}."
    if task.figures["cat"]["failure"] < 0.5:
        return text
    if min(sources.values()) >= task.settings["delta"]:
        return f"{text} It fails because no source is left to follow."
    if own >= task.settings["delta"]:
        return (
            f"{text} It fails because a penalty describes a source's own way from the start, and "
            "not the way that CAT takes by switching between sources."
        )
    return f"{text} It fails within the barrier, since a quick crossing takes less time than δ."
