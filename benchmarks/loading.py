"""Time dualcat.load against pandas.read_csv alone, on transition tables of 5 million rows."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import dualcat as dc

ACTIONS = 4
REPEATS = 3


def table(rows, outcomes):
    """A random model with `outcomes` rows for each pair, and full-precision numbers."""
    rng, pairs = np.random.default_rng(0), np.arange(rows) // outcomes
    return pd.DataFrame(
        {
            "state": pairs // ACTIONS,
            "action": pairs % ACTIONS,
            "next_state": rng.integers(rows // outcomes // ACTIONS, size=rows),
            "probability": rng.dirichlet(np.ones(outcomes), rows // outcomes).ravel(),
            "reward": rng.normal(size=rows),
        }
    )


def tables(rows):
    frame = table(rows, 5)
    yield "numbers as ids", frame
    yield "rows shuffled", frame.sample(frac=1, random_state=0)
    yield "words as ids", frame.assign(**{k: "s" + frame[k].astype(str) for k in frame.columns[:3]})
    yield "short numbers", frame.assign(probability=0.2, reward=frame["reward"].round().astype(int))
    yield "one row a pair", table(rows, 1)
    gaps = frame.astype(dict.fromkeys(frame.columns[:3], "Int64"))
    yield "empty rows", gaps.reindex(np.insert(frame.index, [rows // 3, rows // 2], -1))
    padded = frame.astype({"next_state": object})
    padded.loc[rows // 2, "next_state"] = f"0{rows}"
    yield "one id like `007`", padded


def seconds(read, *arguments):
    started = time.process_time()
    read(*arguments)
    return time.process_time() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000, help="a multiple of 20")
    rows = parser.parse_args().rows
    print("| Table | `pandas.read_csv` | `dc.load` | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        for name, frame in tables(rows):
            frame.to_csv(path, index=False)
            runs = [
                (seconds(pd.read_csv, path), seconds(dc.load, path, 0.9)) for _ in range(REPEATS)
            ]
            theirs, ours = np.min(runs, axis=0)
            print(f"| {name} | {theirs:.2f} s | {ours:.2f} s | {ours / theirs:.1f} |", flush=True)


if __name__ == "__main__":
    main()
