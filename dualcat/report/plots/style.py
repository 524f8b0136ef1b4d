"""One look for every figure: a method has the same colour wherever it is drawn."""

from typing import Any

from matplotlib.axes import Axes

# The Okabe–Ito palette, which readers with any common colour blindness can tell apart.
BLACK, ORANGE, SKY, GREEN = "#000000", "#E69F00", "#56B4E9", "#009E73"
BLUE, VERMILION, PURPLE = "#0072B2", "#D55E00", "#CC79A7"
GRAY, INDIGO, WINE = "#999999", "#332288", "#882255"

METHOD_COLOURS = {
    "oracle": BLACK,
    "nominal": "#555555",
    "cvar_oracle": "#44AA99",
    "gpi": ORANGE,
    "cat": BLUE,
    "cat_state": WINE,
    "cat_action": SKY,
    "guarded": GREEN,
    "baseline": INDIGO,
    "rasf": PURPLE,
}
DANGER, OWN = VERMILION, "#AA4499"


def colour_of(method: str, other: str = GRAY) -> str:
    """Return the colour of one of our methods, and `other` for a source or anything else."""
    return METHOD_COLOURS.get(method, other)


def axes_or_new(ax: Axes | None, size: tuple[float, float] = (6.0, 3.8)) -> Axes:
    """Return `ax`, or the axes of a new figure of this size in inches."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=size, layout="constrained")[1]


def draw_band(ax: Axes, x: Any, mean: Any, margin: Any, line: str, colour: str, name: str) -> None:
    """Draw a named curve in the format `line`, over a band of ± `margin`."""
    ax.plot(x, mean, line, color=colour, label=literal(name))
    ax.fill_between(x, mean - margin, mean + margin, color=colour, alpha=0.2, lw=0)


def literal(text: object) -> str:
    """Return a user's text so that Matplotlib draws it as typed, not as mathematics."""
    return str(text).replace("$", r"\$")
