"""Labels in the LaTeX that dualcat writes."""

import shutil
import subprocess
import unicodedata

import pandas as pd
import pytest

from dualcat.latex import latex_cell, latex_text
from dualcat.report.tables import latex_table

BLOCKS = [(0x20, 0x400), (0x1D00, 0x2C00), (0xFB00, 0xFB07), (0x1D400, 0x1D800), (0x1F300, 0x1F700)]


@pytest.mark.parametrize(
    ("label", "spelt"),
    [
        ("ϵ-greedy", r"$\epsilon$-greedy"),
        ("ℓ₂", r"$\ell$$_2$"),
        ("Wałęsa", r"Wa\l{}{\fontencoding{T1}\selectfont\k{e}}sa"),
        ("Erdős, Dvořák", r"Erd\H{o}s, Dvo\v{r}ák"),
        ("Q̃ π̂", r"\~{Q} $\hat{\mbox{$\pi$}}$"),
        ("xⁿ 1⅓", r"x\textsuperscript{n} 1$\frac{1}{3}$"),
        ("🚀", "{[}rocket]"),
        ("中文", "中文"),
    ],
)
def test_a_label_is_spelt_as_a_typist_would(label, spelt):
    assert latex_text(label) == spelt


def test_only_ascii_digits_are_mathematics():
    assert latex_cell("𝟏") == r"\textbf{1}"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdfLaTeX is not installed")
@pytest.mark.parametrize("preamble", ["", r"\usepackage[T1]{fontenc}"])
def test_every_latin_and_greek_letter_and_every_symbol_compiles(tmp_path, preamble):
    every = [chr(code) for first, last in BLOCKS for code in range(first, last)]
    labels = [f"{c}a{c}{c}" for c in every if unicodedata.category(c) != "Cn"]
    labels += [f"{base}{chr(mark)}" for base in "iπ%ę\\ " for mark in range(0x300, 0x340)]
    tables = [
        latex_table(pd.DataFrame({part[0]: part}, part), title=part[-1])
        for part in (labels[first : first + 40] for first in range(0, len(labels), 40))
    ]
    head = rf"\documentclass{{article}}\usepackage{{booktabs}}{preamble}\begin{{document}}"
    (tmp_path / "t.tex").write_text("\n".join([head, *tables, r"\end{document}"]), "utf-8")
    command = ["pdflatex", "-interaction=batchmode", "-draftmode", "t.tex"]
    status = subprocess.run(command, cwd=tmp_path, capture_output=True).returncode
    log = (tmp_path / "t.log").read_text("latin-1").splitlines()
    assert [line for line in log if line.startswith(("!", "Missing character"))] == []
    assert status == 0
