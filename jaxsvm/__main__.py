"""`python -m jaxsvm` is the `jaxsvm` command, and with no arguments runs its demo."""

import sys

from jaxsvm.cli import main

if __name__ == "__main__":
    main(sys.argv[1:] or ["demo"])
