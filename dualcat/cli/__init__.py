"""The command line. Each module here is one command, with `configure(parser)` and `run(args)`.

A command imports the rest of dualcat inside `run`, so that `--help` answers at once.
"""

import argparse
import gc
import importlib
import io
import os
import pkgutil
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

from dualcat.errors import DualcatError, SolverError

REFUTED, BAD_INPUT, UNSOLVED, CRASHED, INTERRUPTED, BROKEN_PIPE = 1, 2, 3, 4, 130, 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(BAD_INPUT, f"{self.prog}: {message}; see {self.prog} --help\n")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    parser = _Parser(
        prog="dualcat",
        description="Solve tabular MDPs, compare transfer with the oracle, and verify bounds.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for found in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{found.name}")
        command = commands.add_parser(found.name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(run=module.run)
        module.configure(command)
    options = parser.parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A label that the output's encoding lacks must not cost the whole result.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Importing and compiling make millions of lasting objects, which it is no use to scan often.
    gc.set_threshold(100_000)
    try:
        return options.run(options)
    except BrokenPipeError:
        # The reader, such as `head`, has had enough; stop Python from complaining at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except (DualcatError, OSError) as error:
        print("dualcat:", *str(error).split(), file=sys.stderr)
        return UNSOLVED if isinstance(error, SolverError) else BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    except (Exception, SystemExit):
        # Python's own status for a crash is 1, which here means that a claim is violated.
        traceback.print_exc()
        return CRASHED
