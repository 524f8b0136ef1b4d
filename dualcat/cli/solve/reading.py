"""The model that the command names."""

import argparse
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import dualcat as dc
from dualcat.arrays import Array
from dualcat.errors import ModelError
from dualcat.io.checkers.model import NamedModel
from dualcat.io.formats import format_of, read_sheet
from dualcat.io.logs.reading import read_log
from dualcat.io.tables.cells import from_cell
from dualcat.io.tables.delimited import ENCODING
from dualcat.io.tables.transitions import is_log, read_table
from dualcat.model.mdp import MDP


class Model(NamedTuple):
    """A model, the figures that show how it was understood, and a model checker's names for it."""

    mdp: MDP
    facts: dict[str, object]
    named: NamedModel | None = None

    def states(self, texts: list[str] | None) -> Array:
        """Return the mask of the states that any of some arguments names."""
        if self.named is None:
            return self.mdp.mask(map(from_cell, texts or ()))
        mask = np.zeros(self.mdp.n_states, dtype=bool)
        for text in texts or ():
            mask |= self.mdp.mask([int(text)]) if text.isdecimal() else self.named.where(text)
        return mask


def read(args: argparse.Namespace, discount: Any) -> Model:
    """Return the model in a file or a Gymnasium environment."""
    path = Path(args.model)
    is_file = path.is_file() or bool(path.suffix)
    is_table, has_names = is_file and format_of(path).is_table, format_of(path).has_names
    if args.option and is_file:
        raise ModelError(f"--option is for Gymnasium ids, but {path} is a file")
    for options, applies, kind in (
        (("log", "autoreset", "encoding", "decimal"), is_table, "tables and logs"),
        (("renormalise",), is_table or has_names, "tables and logs, or model checkers' files"),
        (("constants", "reward"), has_names, "model checkers' files"),
    ):
        if not applies and (given := [name for name in options if getattr(args, name)]):
            raise ModelError(f"--{given[0]} is for {kind}, which {path} is not")
    if has_names:
        return _read_named(args, discount)
    starts = Counter(map(from_cell, args.start or ()))
    start = {state: count / starts.total() for state, count in starts.items()} or None
    if is_table:
        return _read_table(args, discount, start)
    if is_file:
        mdp = dc.load(path, discount, start=start)
    else:
        mdp = dc.from_gymnasium(args.model, discount, start=start, **dict(args.option))
    if not isinstance(mdp, MDP):
        raise ModelError(f"{path} holds a library, not a model")
    return Model(mdp, mdp.summary())


def _read_table(args: argparse.Namespace, discount: float, start: Any) -> Model:
    sheet = read_sheet(args.model, args.encoding or ENCODING, args.decimal)
    if args.log or is_log(sheet):
        log = read_log(sheet, discount, start, args.autoreset)
        return Model(log.mdp, log.summary())
    table = read_table(sheet, discount, start, args.renormalise)
    return Model(table.mdp, table.summary())


def _read_named(args: argparse.Namespace, discount: float) -> Model:
    named = dc.io.load_model(
        args.model,
        discount,
        constants=",".join(args.constants or ()),
        renormalise=args.renormalise,
        split=discount == 1 and args.horizon is None and args.criterion in (None, "total"),
    )
    mdp = named.mdp if args.reach or args.avoid else named.paying(args.reward)
    model = Model(mdp, named.summary(), named)
    if not args.start:
        return model
    starts = model.states(args.start) & named.in_file
    if not starts.any():
        raise ModelError("no state meets the condition of --start")
    return model._replace(mdp=mdp.with_start(starts / starts.sum()))
