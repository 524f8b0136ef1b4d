"""The wall time of `dualcat verify` on 10,000 instances, start-up included, by workers.

An argument sets another number of instances.
"""

import subprocess
import sys
import time


def verify(instances: int, jobs: int) -> tuple[float, str]:
    command = ["-m", "dualcat", "verify", "--instances", str(instances), "--jobs", str(jobs)]
    started = time.perf_counter()
    done = subprocess.run([sys.executable, *command], stdout=subprocess.PIPE, text=True, check=True)
    return time.perf_counter() - started, done.stdout


count = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
verify(200, 1)  # Compiles the kernels.
(one, table), (two, again) = verify(count, 1), verify(count, 2)
print(table)
print(f"one worker {one:.1f} s, two workers {two:.1f} s: {one / two:.2f}x")
print("the results are", "the same" if table == again else "DIFFERENT")
