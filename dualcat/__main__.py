"""`python -m dualcat` is the `dualcat` command."""

from dualcat.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
