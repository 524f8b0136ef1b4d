"""Loading and saving, in the format that a path's suffix names."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import pandas as pd

from dualcat.errors import ModelError
from dualcat.io.archive.records import write_archive
from dualcat.io.checkers.model import NamedModel
from dualcat.io.checkers.reading import LANGUAGES
from dualcat.io.formats import format_of, read_file, read_sheet
from dualcat.io.logs.arrays import sheet_of_arrays
from dualcat.io.logs.log import Log
from dualcat.io.logs.reading import read_log
from dualcat.io.tables.delimited import ENCODING
from dualcat.io.tables.transitions import Table, read_table, table_of
from dualcat.model.mdp import MDP
from dualcat.writing import whole_file

if TYPE_CHECKING:
    from dualcat.transfer.library import Library

PathOrFrame: TypeAlias = str | os.PathLike[str] | pd.DataFrame


def load(
    source: PathOrFrame, discount: float | None = None, *, start: Any = None, **options: Any
) -> Any:
    """Return the `MDP` in a table or a model checker's file, or what an `.npz` archive holds.

    Args:
        source: The path of a file, or a DataFrame.
        discount: γ. Only an archive holds its own, which this replaces.
        start: A distribution `(S,)`, or probabilities by label, in place of the file's.
        **options: For a table, those of `load_table`; for a model checker's file, of `load_model`.

    Examples:
        >>> dc.save("model.csv", dc.domains.garnet(5, 2))
        >>> dc.load("model.csv", discount=0.9).shape
        (5, 2)
    """
    if (kind := format_of(source)).is_table:
        return load_table(source, discount, start=start, **options).mdp
    if misplaced := [name for name in options if name not in kind.options]:
        raise ModelError(f"{source} is no table, and takes no {' or '.join(misplaced)}")
    found = read_file(source, discount, start, **options)
    return found._chosen(options.get("reward")) if kind.has_names else found


def load_model(
    path: str | os.PathLike[str],
    discount: float,
    *,
    constants: str | Mapping[str, Any] | None = None,
    reward: str | None = None,
    start: Any = None,
    renormalise: bool = False,
    split: bool = False,
) -> NamedModel:
    """Return the MDP or Markov chain in a model checker's file, with its labels and rewards.

    Args:
        path: A `.umb` file or, with the extra `storm`, a `.prism`, `.pm`, `.nm`, `.jani` or `.drn`.
        discount: γ, which is 1 for the questions that model checkers answer.
        constants: Values for the constants that the file leaves open, as `"N=20,p=0.5"` or a dict.
        reward: The name of the reward model that `mdp` pays; by default the file's only one.
        start: A distribution `(S,)`, or probabilities by state. By default the file's initial
            states are equally likely.
        renormalise: Divide each choice's probabilities by their sum.
        split: If a few states have too many choices for an `(S, A)` table, let them choose in
            stages, through added states. This keeps every chance of ever reaching a set and every
            total reward, but not what counts steps: a discount, a horizon or an average.

    Examples:
        >>> from pathlib import Path
        >>> _ = Path("coin.pm").write_text('''dtmc const double p;
        ...     module coin side: [0..2]; [] side=0 -> p: (side'=1) + 1-p: (side'=2); endmodule
        ...     label "heads" = side=1;''')
        >>> model = dc.io.load_model("coin.pm", 1, constants="p=0.25")
        >>> round(dc.chance_program(model.mdp, reach=model.sets["heads"]).solve().objective, 6)
        0.25
        >>> model.where("side>0 & !heads").tolist()
        [False, False, True]
    """
    if not format_of(path).has_names:
        raise ModelError(
            f"load_model reads files that end in {', '.join(LANGUAGES)}; dualcat.load opens others"
        )
    options = {"reward": reward, "renormalise": renormalise, "split": split}
    return read_file(path, discount, start, constants=constants, **options)


def load_table(
    source: PathOrFrame,
    discount: float | None,
    *,
    start: Any = None,
    renormalise: bool = False,
    encoding: str = ENCODING,
    decimal: str | None = None,
) -> Table:
    """Return a transition table's model, with its further columns.

    Args:
        source: A CSV file (compressed or not), a workbook, a Parquet file or a DataFrame, with the
            columns `state`, `action`, `next_state`, `probability` and `reward`, or CRAAM's.
        discount: γ.
        start: A distribution `(S,)`, or probabilities by label. By default it is the column
            `start_probability`, and uniform where there is none.
        renormalise: Divide each pair's probabilities by their sum.
        encoding: The file's encoding.
        decimal: The decimal mark, for a table that leaves it in doubt.

    Examples:
        >>> import pandas as pd
        >>> columns = ["state", "action", "next_state", "probability", "reward", "fuel"]
        >>> rows = pd.DataFrame([("a", "go", "a", 1, 5, 2)], columns=columns)
        >>> dc.io.load_table(rows, discount=0.9).cost("fuel").tolist()
        [[2.0]]
    """
    if not format_of(source).is_table:
        raise ModelError(f"{source} is no table, and has no columns; open it with dualcat.load")
    if discount is None:
        raise ModelError("a table holds no discount; pass one, such as discount=0.95")
    return read_table(read_sheet(source, encoding, decimal), discount, start, renormalise)


def from_log(
    source: Any,
    discount: float,
    *,
    like: MDP | None = None,
    reward_range: tuple[float, float] | None = None,
    start: Any = None,
    autoreset: bool | None = None,
    encoding: str = ENCODING,
    decimal: str | None = None,
) -> Log:
    """Return the empirical model of logged transitions, with the logging policy's occupancy.

    Args:
        source: A file or a DataFrame with the columns `state`, `action`, `reward`, `next_state`
            and `terminated`, and optionally `truncated`, `episode` and `worker`. Each episode's
            rows are in the order of time. Or arrays: a dict as D4RL's, or a list of episodes as
            Minari's.
        discount: γ.
        like: A model that lends its labels, in their order, and its forbidden actions, so that its
            masks and policies line up with the log's model.
        reward_range: The least and the most that any step can pay, logged or not. By default it
            spans the logged rewards and 0.
        start: Probabilities by label, or `"uniform"` over the states that have rows. By default,
            the frequencies of the episodes' first states.
        autoreset: Whether the row after an episode's last only records the reset, as in
            Gymnasium's vector environments. By default the rows must leave no doubt.
        encoding: The file's encoding.
        decimal: The decimal mark, for a table that leaves it in doubt.

    Examples:
        >>> lake = dc.from_gymnasium("FrozenLake-v1", discount=0.9)
        >>> episode = {"observations": [0, 1, 5], "actions": [2, 1], "rewards": [0, 0],
        ...            "terminations": [False, True]}
        >>> log = dc.from_log([episode], discount=0.9, like=lake)
        >>> log.mdp.shape, log.counts[1].tolist()
        ((16, 4), [0, 1, 0, 0])
    """
    if isinstance(source, str | os.PathLike | pd.DataFrame):
        sheet = read_sheet(source, encoding, decimal)
    else:
        sheet = sheet_of_arrays(source)
    return read_log(sheet, discount, start, autoreset, like, reward_range)


def save(path: str | os.PathLike[str], saved: MDP | Library) -> None:
    """Write a model or a library to an `.npz` archive, or a model to a `.csv` table.

    The file appears whole or not at all. An archive holds everything. A table holds all of a model
    but its discount, which `load` then asks for, the outcomes of its forbidden actions, and which
    states are a log's dead ends.

    Examples:
        >>> dc.save("model.npz", dc.domains.garnet(5, 2, discount=0.8))
        >>> dc.load("model.npz").discount
        0.8
    """
    if not isinstance(path, str | os.PathLike):
        raise ModelError(f"save takes the path first, not {type(path).__name__}")
    if (suffix := Path(path).suffix.lower()) == ".npz":
        write_archive(Path(path), saved)
    elif suffix != ".csv":
        raise ModelError(f"{path} must end in .npz, for an archive, or .csv, for a table")
    elif not isinstance(saved, MDP):
        raise ModelError(f"CSV holds only an MDP, not a {type(saved).__name__}; save to .npz")
    else:
        table = table_of(saved)
        with whole_file(path) as draft:
            table.to_csv(draft, index=False)
