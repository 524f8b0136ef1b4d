import pytest

import dualcat as dc
from dualcat.report import plot_distribution


def test_the_distributions_plot_marks_its_mean_and_cvar():
    coin = dc.MDP.from_outcomes([0, 0], [0, 0], [0.5, 0.5], [-1, 3], shape=(1, 1), discount=0)
    ax = plot_distribution(dc.return_distribution(coin, [0]), "$coin")
    assert [line.get_xdata()[0] for line in ax.lines] == pytest.approx([1, -1])
    ax.figure.canvas.draw()
