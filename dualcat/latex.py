"""Text and figures as LaTeX that pdfLaTeX compiles without a package."""

import re
import unicodedata

BEST = "*"
"""What marks the best figure of a column in plain text."""


def _table(template: str, entries: str) -> dict[str, str]:
    """Read entries that are each a character and then the name of its command."""
    return {entry[0]: template % entry[1:] for entry in entries.split()}


_MATHEMATICS = """
    αalpha βbeta γgamma δdelta εvarepsilon ϵepsilon ζzeta ηeta θtheta ϑvartheta ιiota κkappa
    λlambda μmu νnu ξxi πpi ϖvarpi ρrho ϱvarrho σsigma ςvarsigma τtau υupsilon φvarphi ϕphi χchi
    ψpsi ωomega ΓGamma ΔDelta ΘTheta ΛLambda ΞXi ΠPi ΣSigma ΥUpsilon ΦPhi ΨPsi ΩOmega ∆Delta
    ɛvarepsilon ℓell ℏhbar ℵaleph ℜRe ℑIm ℘wp ∂partial ∇nabla ∞infty ∅emptyset ∀forall ∃exists
    ≤leq ⩽leq ≥geq ⩾geq ≠neq ≈approx ≡equiv ∼sim ≃simeq ≅cong ∝propto ≪ll ≫gg ≺prec ≻succ
    ⪯preceq ⪰succeq ∈in ∉notin ∋ni ⊂subset ⊃supset ⊆subseteq ⊇supseteq ∪cup ∩cap ∖setminus ∧wedge
    ∨vee ⊕oplus ⊖ominus ⊗otimes ⊙odot ∘circ ∙bullet ⋅cdot ∗ast ⋆star ★star ∓mp √surd ✓surd ∑sum
    ∏prod ∫int ⊤top ⊥bot ⊢vdash ⊨models ∣mid ∥parallel ‖Vert ⟨langle ⟩rangle ⌊lfloor ⌋rfloor
    ⌈lceil ⌉rceil ⋯cdots ←leftarrow →rightarrow ↑uparrow ↓downarrow ↔leftrightarrow ↕updownarrow
    ↖nwarrow ↗nearrow ↘searrow ↙swarrow ⇐Leftarrow ⇒Rightarrow ⇑Uparrow ⇓Downarrow
    ⇔Leftrightarrow ↦mapsto ⟶longrightarrow △triangle ♠spadesuit ♡heartsuit ♢diamondsuit ♣clubsuit
"""
_TEXT = r"""
    łl ŁL œoe ŒOE ıi ȷj \textbackslash ~textasciitilde ^textasciicircum <textless >textgreater
    |textbar `textasciigrave 'textquotesingle ʼtextquoteright ʻtextquoteleft
"""
# The default font encoding lacks these, but LaTeX always knows the encoding T1, which has them.
_T1 = """
    ðdh ÐDH þth ÞTH đdj ĐDJ ŋng ŊNG «guillemotleft »guillemotright ‹guilsinglleft ›guilsinglright
    „quotedblbase ‚quotesinglbase
"""
_SPELLINGS = {
    **{character: character for character in "¡¢£¤¥¦₤₦₩₫₱№♪§©®°±¶·¿×÷¬ßæÆøØ–—‘’“”†‡•…‰€™"},
    **{character: "\\" + character for character in "&%$#_{}"},
    **{digit: f"$_{value}$" for value, digit in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    # LaTeX has no commands for the Greek letters that look like Latin ones.
    **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο‐‒―∕", "ABEZHIKMNOPTXo-–—/", strict=True)),
    **_table(r"$\%s$", _MATHEMATICS),
    **_table(r"\%s{}", _TEXT),
    **_table(r"\UseTextSymbol{T1}{\%s}", _T1),
    "−": "$-$",
    "′": "$'$",
    "ħ": r"$\hbar$",
    # The default text font has no straight double quotation mark.
    '"': r'\texttt{"}',
    # At the start of a row, these would be read as arguments of the line break before it.
    "[": "{[}",
    "*": "{*}",
}
# A text accent fits only on a plain letter; anything else takes the mathematical one.
_ABOVE = {
    "\N{COMBINING GRAVE ACCENT}": ("`", "grave"),
    "\N{COMBINING ACUTE ACCENT}": ("'", "acute"),
    "\N{COMBINING CIRCUMFLEX ACCENT}": ("^", "hat"),
    "\N{COMBINING TILDE}": ("~", "tilde"),
    "\N{COMBINING MACRON}": ("=", "bar"),
    "\N{COMBINING OVERLINE}": ("=", "bar"),
    "\N{COMBINING BREVE}": ("u", "breve"),
    "\N{COMBINING DOT ABOVE}": (".", "dot"),
    "\N{COMBINING DIAERESIS}": ('"', "ddot"),
    "\N{COMBINING RING ABOVE}": ("r", "mathring"),
    "\N{COMBINING DOUBLE ACUTE ACCENT}": ("H", "ddot"),
    "\N{COMBINING CARON}": ("v", "check"),
}
_OTHER_MARKS = {
    "\N{COMBINING DOT BELOW}": r"\d{%s}",
    "\N{COMBINING CEDILLA}": r"\c{%s}",
    "\N{COMBINING MACRON BELOW}": r"\b{%s}",
    "\N{COMBINING COMMA BELOW}": r"\textcommabelow{%s}",
    "\N{COMBINING OGONEK}": r"{\fontencoding{T1}\selectfont\k{%s}}",
    "\N{COMBINING HORN}": r"%s\kern-.15em\textquoteright\kern-.1em{}",
    "\N{COMBINING HOOK ABOVE}": r"$\mathord{\stackrel{,}{\mbox{%s}}}$",
    "\N{COMBINING RIGHT ARROW ABOVE}": r"$\vec{\mbox{%s}}$",
    "\N{COMBINING LONG SOLIDUS OVERLAY}": r"\rlap{\,/}%s",
    "\N{VARIATION SELECTOR-16}": "%s",
}
_FORMS = {"<sub>": r"\textsubscript{%s}", "<super>": r"\textsuperscript{%s}", "<circle>": "(%s)"}
# Accents, Latin, Greek, punctuation, symbols and emoji: all but the scripts that need other fonts.
_OURS = "\0-\u03ff\u1d00-\u2bff\ua720-\ua7ff\ufb00-\ufb06\ufffd\U0001d400-\U0001faff"
_MARKS = "\u0300-\u036f\u20d0-\u20ff\ufe0f"


def latex_text(text: str) -> str:
    """Return one line of text so that LaTeX prints it as typed.

    A symbol that LaTeX lacks prints as its name. Other scripts, such as Chinese, are left as they
    are, for the document's own fonts.
    """
    composed = unicodedata.normalize("NFC", text)
    escaped = re.sub(f"[{_OURS}][{_MARKS}]*", lambda found: _letter(found[0]), composed)
    # Two hyphens would join into a dash, and two commas into a quotation mark.
    return re.sub(r"([-,])(?=\1)", r"\1{}", escaped)


def latex_cell(cell: str) -> str:
    """Return a number, with any margin or interval, as mathematics (bold after `BEST`), or text."""
    number = r"-?(inf|[0-9.]+(e[+-][0-9]+)?)"
    spread = rf" ± {number}| \[{number}, {number}\]"
    if not re.fullmatch(rf"{number}({spread})?", figures := cell.removeprefix(BEST)):
        return latex_text(cell)
    figures = figures.replace("inf", r"\infty").replace("±", r"\pm").replace(" [", r"\ [")
    figures = re.sub(r"e([+-][0-9]+)", lambda found: rf" \cdot 10^{{{int(found[1])}}}", figures)
    return rf"$\mathbf{{{figures}}}$" if cell.startswith(BEST) else f"${figures}$"


def _letter(letter: str) -> str:
    """Spell one character with the accents that follow it."""
    if letter in _SPELLINGS:
        return _SPELLINGS[letter]
    if len(letter) == 1 and "À" <= letter <= "ÿ":
        # pdfLaTeX reads the rest of Western Europe's letters as they are.
        return letter
    base, *marks = list(unicodedata.normalize("NFD", letter))
    spelt = _SPELLINGS.get(base) or _character(base)
    for mark in marks:
        is_plain = len(spelt) == 1
        piece = spelt if is_plain else rf"\mbox{{{spelt}}}"
        if mark in _ABOVE:
            accent, command = _ABOVE[mark]
            dotless = {"i": r"\i", "j": r"\j"}.get(piece, piece)
            spelt = rf"\{accent}{{{dotless}}}" if is_plain else rf"$\{command}{{{piece}}}$"
        else:
            spelt = _OTHER_MARKS[mark] % piece if mark in _OTHER_MARKS else spelt + _named(mark)
    return spelt


def _character(character: str) -> str:
    """Spell a character that has no command, by what Unicode says that it is made of."""
    if not character.isprintable():
        return " "
    if character.isascii():
        return character
    if not (parts := unicodedata.decomposition(character)):
        return _named(character)
    form, *codes = parts.split()
    plain, name = "".join(chr(int(code, 16)) for code in codes), unicodedata.name(character)
    if form == "<fraction>":
        return r"$\frac{" + plain.replace("\N{FRACTION SLASH}", "}{") + "}$"
    if "SCRIPT CAPITAL" in name and form == "<font>":
        return rf"$\mathcal{{{plain}}}$"
    style = r"\textbf{%s}" if "BOLD" in name or "DOUBLE-STRUCK" in name else _FORMS.get(form, "%s")
    return style % "".join(map(_letter, plain))


def _named(character: str) -> str:
    return "{[}" + unicodedata.name(character, f"U+{ord(character):X}").lower() + "]"
