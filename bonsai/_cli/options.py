"""The options that several commands share."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import click

from bonsai._cli.config import ESTIMATORS
from bonsai._io.conventions import Reading, is_separator
from bonsai._io.examples import Roles

Function = Callable[..., Any]


class Command(click.Command):
    """Lets `--set a=1 b=2` stand for `--set a=1 --set b=2`, where DATA comes first."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        repeatable = {name for own in self.params if own.multiple for name in own.opts}
        spread: list[str] = []
        for word in args:
            follows_value = len(spread) > 2 and spread[-2] in repeatable
            if follows_value and _is_value(word) and _is_value(args[0]):
                spread.append(spread[-2])
            spread.append(word)
        return super().parse_args(ctx, spread)


def _is_value(word: str) -> bool:
    return word == "-" or not word.startswith("-")


def _separator(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
    if value in ("tab", r"\t"):
        return "\t"
    if value is not None and not is_separator(value):
        raise click.BadParameter("give one character, or 'tab'.")
    return value


def _columns(name: str, help: str) -> Function:
    return click.option(name, metavar="COLUMN", multiple=True, help=help)


def _together(*options: Function) -> Function:
    return lambda command: functools.reduce(lambda f, option: option(f), options[::-1], command)


def _gathered(name: str, kind: Any) -> Function:
    """Hand a command the options that are fields of a dataclass as one argument."""

    def decorate(command: Function) -> Function:
        @functools.wraps(command)
        def gather(**given: Any) -> Any:
            own = {f.name: given.pop(f.name) for f in dataclasses.fields(kind) if f.name in given}
            return command(**given, **{name: kind(**own)})

        return gather

    return decorate


def _at_most_one(_: click.Context, __: click.Parameter, value: tuple[str, ...]) -> tuple[str, ...]:
    if len(value) > 1:
        raise click.BadParameter("give one column.")
    return value


model = click.option("--model", metavar="FILE", required=True, help="The model file.")
quiet = click.option("--quiet", "-q", is_flag=True, help="Show no progress.")
task = click.option("--task", type=click.Choice(list(ESTIMATORS)), help="The kind of model.")
target = _columns(
    "--target",
    "The column to predict. Give several for several targets or labels, or an event and its time.",
)
weight = click.option(
    "--weight", metavar="COLUMN", multiple=True, callback=_at_most_one, help="The rows' weights."
)
qid = click.option(
    "--qid",
    metavar="COLUMN",
    multiple=True,
    callback=_at_most_one,
    help="The rows' queries, to rank.",
)
roles = _together(_columns("--ignore", "A column to leave out."), _gathered("roles", Roles))
training = _together(
    target,
    task,
    weight,
    qid,
    _columns("--categorical", "A column of categories, even if they look like numbers."),
    roles,
    click.option("--config", metavar="FILE.toml", help="Parameters; see 'bonsai params'."),
    click.option(
        "--set", "settings", metavar="KEY=VALUE", multiple=True, help="A parameter, over --config."
    ),
)
reading = _together(
    click.option("--separator", metavar="CHAR", callback=_separator, help="Between fields."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option("--encoding", metavar="NAME", help="The text encoding, such as cp1251."),
    click.option("--date-format", metavar="FORMAT", help="Of dates, such as %d/%m/%Y."),
    click.option("--na", metavar="TEXT", multiple=True, help="One more spelling of missing."),
    click.option(
        "--skip-lines", metavar="N", type=click.IntRange(0), help="The lines above the table."
    ),
    click.option("--no-header", is_flag=True, help="Call the columns x0, x1 and so on."),
    click.option(
        "--first-index",
        metavar="0|1",
        type=click.IntRange(0, 1),
        help="The index of a libsvm file's first feature.",
    ),
    _gathered("reading", Reading),
)
