"""Text and figures as LaTeX that pdfLaTeX compiles without a package."""

import re
import unicodedata

_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
_SIGNS = "leq geq neq approx infty in"
_COMMANDS = zip(
    "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ≤≥≠≈∞∈", f"{_GREEK} {_SIGNS}".split(), strict=True
)
_ESCAPES = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        **{character: f"$\\{command}$" for character, command in _COMMANDS},
        **{digit: f"$_{value}$" for value, digit in enumerate("₀₁₂₃₄₅₆₇₈₉")},
        "−": "$-$",
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "'": r"\textquotesingle{}",
        # The default text font has no straight double quotation mark.
        '"': r'\texttt{"}',
        # At the start of a row, these would be read as arguments of the line break before it.
        "[": "{[}",
        "*": "{*}",
    }
)


def latex_text(text: str) -> str:
    """Return one line of text so that LaTeX prints it as typed."""
    escaped = unicodedata.normalize("NFC", text).translate(_ESCAPES)
    # Two hyphens would join into a dash.
    return re.sub("-(?=-)", "-{}", escaped)


def latex_cell(cell: str) -> str:
    """Return a number as mathematics, and any other cell as text."""
    if re.fullmatch(r"-?(inf|[\d.]+)", cell):
        return "$" + cell.replace("inf", r"\infty") + "$"
    if found := re.fullmatch(r"(-?[\d.]+)e([+-]\d+)", cell):
        return rf"${found[1]} \cdot 10^{{{int(found[2])}}}$"
    return latex_text(cell)
