"""`python -m bonsai`."""

import sys

from bonsai._cli import main

if __name__ == "__main__":
    sys.exit(main())
