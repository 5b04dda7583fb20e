"""The command line. This module alone can be imported without the `cli` extra."""

import importlib.util
import sys
from collections.abc import Sequence

_EXTRA = ("click", "pyarrow", "charset_normalizer")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if absent := [name for name in _EXTRA if importlib.util.find_spec(name) is None]:
        print(
            f"bonsai: error: The command line needs {', '.join(absent)}: "
            "pip install 'click>=8.1' 'pyarrow>=18' 'charset-normalizer>=3'",
            file=sys.stderr,
        )
        return 1
    try:
        from bonsai._cli.running import run

        return run(list(sys.argv[1:] if arguments is None else arguments))
    except KeyboardInterrupt:
        return 130
