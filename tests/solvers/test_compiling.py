"""CVXPY's compiler is most of a small solve, so nothing goes through it twice."""

import cvxpy as cp
import numpy as np
import pytest

import dualcat as dc
from dualcat.cautions.own.cones import ConeForm
from dualcat.solvers.structured import proposals


@pytest.fixture
def compiled(monkeypatch):
    forms, compile_form = [], ConeForm.__init__

    def counted(form, *arguments):
        forms.append(form)
        compile_form(form, *arguments)

    monkeypatch.setattr(ConeForm, "__init__", counted)
    return forms


def test_the_searches_for_structure_share_their_affine_maps(compiled):
    dc.Caution.of(lambda d: cp.sum_squares(d - 0.1)).bind(dc.domains.garnet(5, 2))
    assert len(compiled) == 1


def test_the_methods_that_a_problem_falls_back_to_share_its_cone_program(compiled):
    mdp, tables = dc.domains.garnet(5, 2), np.random.default_rng(0).random((6, 5, 2))
    problem = dc.occupancy_program(mdp, dc.Caution(tables, cp.sum_squares))._data
    assert len(list(proposals(problem, 1e-6, None))) > 3
    assert len(compiled) == 1
