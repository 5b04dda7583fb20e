"""Running a command so that each warning and each failure is one line."""

import os
import sys
import warnings
from typing import Any

import click
import pyarrow as pa

from bonsai._cli.commands import program

_BROKEN_PIPE = 141  # what a shell reports for a program that SIGPIPE ended


def run(arguments: list[str]) -> int:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            warnings.simplefilter("default", UserWarning)
            # `Schema` matches the columns, also where the model or its table has no names.
            warnings.filterwarnings("ignore", "X(_val)? (has|does not have valid) feature names")
            with program.make_context("bonsai", arguments or ["--help"]) as context:
                program.invoke(context)
        sys.stdout.flush()
    except click.exceptions.Exit as stop:
        return stop.exit_code
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "bonsai"
        _say("error", f"{error.format_message()} See '{command} --help'.")
        return 2
    except BrokenPipeError:
        _discard_unwritten_output()
        return _BROKEN_PIPE
    except OSError as error:
        _discard_unwritten_output()
        subject = f"{error.filename}: " if error.filename else ""
        _say("error", f"{subject}{error.strerror or error}.")
        return 1
    except MemoryError:
        _say("error", "There is not enough memory for these data.")
        return 1
    except (ValueError, TypeError, RuntimeError, pa.ArrowException) as error:
        _say("error", str(error))
        return 1
    return 0


def _say(kind: str, message: str) -> None:
    line = " ".join(message.strip().splitlines())
    printable = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
    start = "\r\x1b[K" if sys.stderr.isatty() else ""  # over any progress bar
    print(f"{start}bonsai: {kind}: {printable}", file=sys.stderr)


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    _say("warning", str(message))


def _discard_unwritten_output() -> None:
    """Python flushes standard output once more as it exits, and reports it if that fails."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
