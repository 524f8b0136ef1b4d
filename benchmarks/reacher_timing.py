"""The time and peak memory of building Reacher, and of `dualcat compare reacher`."""

import os
import subprocess
import sys
import time

JOBS = {
    "model, sources and successor features": [
        "-c",
        "import dualcat; dualcat.domains.Reacher().library",
    ],
    "dualcat compare reacher": ["-m", "dualcat", "compare", "reacher"],
}
MEGABYTE = 1e6 if sys.platform == "darwin" else 1e6 / 1024


def main():
    for name, arguments in JOBS.items():
        started = time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments])
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{name} failed")
        seconds, processor = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
        print(
            f"{name}: {seconds:.1f} s with imports ({processor:.1f} s of CPU), "
            f"{usage.ru_maxrss / MEGABYTE:.0f} MB at the peak",
            flush=True,
        )


if __name__ == "__main__":
    main()
