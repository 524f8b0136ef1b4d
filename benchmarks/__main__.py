"""Run every benchmark, or those named, and keep what each prints.

    python benchmarks [NAME ...] [--out DIR] [--public FOLDER]

All of them take some hours. Each script also runs alone, with options of its own.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent
SHARED = {"__main__", "families", "log_populations", "peers", "racing"}
"""These modules serve the others, and measure nothing themselves."""
NEED_FILES = {"four_room_map": "four_room.cfg", "loading_models": "qvbs", "public_models": "qvbs"}
"""These read other people's files, which have these names in the folder `--public`."""


def main():
    known = sorted({path.stem for path in HERE.glob("*.py")} - SHARED)
    parser = argparse.ArgumentParser("python benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    parser.add_argument("--out", type=Path, default=Path("benchmark-results"), metavar="DIR")
    parser.add_argument("--public", type=Path, metavar="FOLDER", help="other people's models")
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"there is no benchmark {min(unknown)!r}")
    options.out.mkdir(parents=True, exist_ok=True)
    failures = 0
    for name in options.names or known:
        if name in NEED_FILES and not options.public:
            print(f"{name}: skipped, since it needs --public")
            continue
        files = [options.public / NEED_FILES[name]] if name in NEED_FILES else []
        started, result = time.monotonic(), options.out / f"{name}.txt"
        with result.open("w") as printed:
            call = [sys.executable, HERE / f"{name}.py", *files]
            failed = subprocess.run(call, stdout=printed, check=False).returncode != 0
        failures += failed
        print(f"{name}: {'failed' if failed else result}, {time.monotonic() - started:.0f} s")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
