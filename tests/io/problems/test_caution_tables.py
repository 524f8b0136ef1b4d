import numpy as np
import pytest
from scipy.special import xlogy

import dualcat as dc
from dualcat.cli import main

# Each action leads to the state of its number, so an occupancy is known by hand.
MODEL = """[model]
transitions = [[[1, 0], [0, 1]], [[1, 0], [0, 1]]]
rewards = [[1, 0], [0, 2]]
discount = 0.5
[[source]]
name = "mixed"
policy = [[0.2, 0.8], [0.2, 0.8]]
[caution]
weight = 3
"""
EXPERT = np.outer([0.35, 0.65], [0.2, 0.8])
POLICY, D = [[0.6, 0.4]] * 2, np.outer([0.55, 0.45], [0.6, 0.4])
DIVERGENCES = {
    "kl": lambda x, b: xlogy(x, x / b).sum(),
    "chi_squared": lambda x, b: ((x - b) ** 2 / b).sum(),
    "total_variation": lambda x, b: abs(x - b).sum() / 2,
}


@pytest.fixture
def paid(tmp_path):
    def paid(keys):
        (tmp_path / "p.toml").write_text(MODEL + keys)
        test = dc.report.load_problem(tmp_path / "p.toml").tests[0]
        return dc.evaluate(test.mdp, POLICY, test.caution).caution / 3

    return paid


@pytest.mark.parametrize("kind", DIVERGENCES)
@pytest.mark.parametrize(
    ("keys", "of_states"),
    [
        ('expert = "mixed"', False),
        ('reference = "mixed"\nof = "states"', True),
        (f"reference = {EXPERT.tolist()}", False),
        (f'expert = {EXPERT.tolist()}\nof = "states"', True),
        ("reference = [0.35, 0.65]", True),
    ],
)
def test_a_divergence_reads_its_reference(paid, kind, keys, of_states):
    tables = (D.sum(axis=1), EXPERT.sum(axis=1)) if of_states else (D, EXPERT)
    assert paid(f'kind = "{kind}"\n{keys}') == pytest.approx(DIVERGENCES[kind](*tables))


@pytest.mark.parametrize(
    ("keys", "x"), [("", D), ('of = "states"', D.sum(axis=1)), ('of = "policy"', POLICY[0])]
)
def test_an_entropy_is_of_pairs_states_or_the_policy(paid, keys, x):
    assert paid(f'kind = "negative_entropy"\n{keys}') == pytest.approx(xlogy(x, x).sum())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('kind = "chi-squared"', "did you mean 'chi_squared'"),
        ('kind = "entropy"', "did you mean 'negative_entropy'"),
        ('kind = "total_variation"', "'expert' is missing"),
        ('kind = "kl"\nexpert = "mixed"\nreference = "mixed"', "only one of"),
        ('kind = "kl"\nexpert = "mixed"\nof = "policy"', "use pairs, states"),
        ('kind = "kl"\nexpert = [0.5, 0.5]\nof = "pairs"', 'of must be "states"'),
        ('kind = "kl"\nexpert = [0.5, 0.25, 0.25]', "shape"),
        ('kind = "negative_entropy"\nof = "state"', "did you mean 'states'"),
        ('kind = "negative_entropy"\nexpert = "mixed"', "expert does not go with"),
    ],
)
def test_a_mistake_is_named(paid, keys, message):
    with pytest.raises(dc.ModelError, match=message):
        paid(keys)


def test_the_command_compares_under_a_sum_of_them(tmp_path, capsys):
    more = 'kind = "negative_entropy"\n[[caution]]\nkind = "total_variation"\nexpert = "mixed"'
    (tmp_path / "p.toml").write_text(MODEL.replace("[caution]", "[[caution]]") + more)
    assert main(["compare", str(tmp_path / "p.toml")]) == 0
    assert "TotalVariation" in capsys.readouterr().out
