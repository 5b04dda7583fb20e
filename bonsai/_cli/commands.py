"""The commands. Their docstrings are their help."""

import itertools
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import click
import numpy as np
import pyarrow as pa
from sklearn.datasets import make_friedman1

import bonsai
from bonsai._cli import options, output, reports, training
from bonsai._cli.config import (
    ESTIMATORS,
    Estimator,
    defaults_as_toml,
    implied_task,
    read_parameters,
    task_of,
    with_typed_keys,
)
from bonsai._cli.destination import check_destination
from bonsai._cli.predictions import predictions
from bonsai._cli.scores import scores_of, with_label_targets
from bonsai._data.schema import Schema
from bonsai._estimators.access import unwrap
from bonsai._estimators.base import with_model
from bonsai._estimators.parameters import Parameters
from bonsai._io import examples
from bonsai._io.batches import read_table, tables_of
from bonsai._io.conventions import Precedent, Reading
from bonsai._io.examples import Examples, Roles
from bonsai._io.files import Data, read_data
from bonsai._io.libsvm import Libsvm
from bonsai._io.lookalikes import first_lookalike, warn_of_lookalike
from bonsai._io.scratch import Scratch
from bonsai._io.sheet import listed
from bonsai._io.streams import STANDARD_STREAM
from bonsai._io.targets import CLASSIFICATION, RANKING, REGRESSION, SURVIVAL
from bonsai._model.model import ensemble_of

_BENCH_ROWS, _BENCH_COLUMNS, _BENCH_QUERY = 100_000, 20, 50


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(bonsai.__version__, message="bonsai %(version)s")
def program() -> None:
    """Gradient-boosted trees.

    DATA is a CSV, TSV, Parquet or libsvm file, which may be compressed; a folder of Parquet
    files; or - for standard input.

    \b
      bonsai fit train.csv --target price --model price.bonsai
      bonsai predict new.csv --model price.bonsai
    """


program.command_class = options.Command


def _scratch(quiet: bool, folder: str | None = None) -> Scratch:
    return Scratch(folder, shows_progress=not quiet and sys.stderr.isatty())


def _read_training(
    data: str, reading: Reading, space: Scratch, roles: Roles, task: str | None, params: Parameters
) -> tuple[str, Examples]:
    categorical = params.get("categorical_features", "from_dtype")
    return examples.for_training(read_data(data, reading, space), roles, task, categorical)


def _read_for(
    estimator: Estimator, data: str, reading: Reading, quiet: bool, to_predict: bool
) -> tuple[Data, Schema]:
    ensemble = ensemble_of(estimator.model_)
    if ensemble.has_offsets and ensemble.schema.offset_column is None:
        raise ValueError(
            "The model was fitted with offset=, which the command line cannot pass. Predict in "
            "Python, or make the offsets a column and fit with --set offset_column=NAME."
        )
    precedent, names = Precedent.from_json(ensemble.reading), ensemble.schema.labels.texts or ()
    return read_data(data, reading, _scratch(quiet), precedent, names, to_predict), ensemble.schema


def _warn_of_lookalikes(estimator: Estimator) -> None:
    schema = ensemble_of(estimator.model_).schema
    titles = schema.titles() if schema.categories else []
    lists = {f"Column {titles[c]!r}": schema.known_categories(c) for c in schema.categories}
    if isinstance(estimator, bonsai.BonsaiClassifier):
        lists["The target"] = estimator.classes_.tolist()
    for title, values in lists.items():
        warn_of_lookalike(title, first_lookalike(values, values))


@program.command()
@click.argument("data")
@options.model
@click.option("--valid", metavar="DATA", help="Rows to watch, also for early stopping.")
@click.option(
    "--folder",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, writable=True),
    help="Keep the bins and temporary files there.",
)
@click.option("--quiet", "-q", is_flag=True, help="Show no progress and no summary.")
@options.training
@options.reading
def fit(
    data: str,
    model: str,
    valid: str | None,
    folder: str | None,
    quiet: bool,
    task: str | None,
    config: str | None,
    settings: tuple[str, ...],
    roles: Roles,
    reading: Reading,
) -> None:
    """Train a model on DATA and save it."""
    if [data, valid, config].count(STANDARD_STREAM) > 1:
        raise ValueError("Standard input can be read only once.")
    check_destination(model, [data, valid, config], is_model=True)
    space = _scratch(quiet, folder)
    params = {"verbose": int(space.shows_progress)} | read_parameters(config, settings)
    task, train = _read_training(data, reading, space, roles, implied_task(params, task), params)
    watched = None
    if valid is not None:
        reading = replace(reading, first_index=train.precedent.first_index)
        names = getattr(train.X, "column_names", ())
        watched = examples.for_validation(
            read_data(valid, reading, space, train.precedent, names), task, train, params
        )
    estimator = ESTIMATORS[task](**with_typed_keys(params, train.X, train.y))
    training.fit(estimator, train, watched, folder)
    _warn_of_lookalikes(estimator)
    ensemble = replace(ensemble_of(estimator.model_), reading=train.precedent.to_json())
    with_model(estimator, ensemble).save(model)
    if not quiet:
        click.echo(reports.fit_summary(estimator, train, model), err=True)


@program.command()
@click.argument("data")
@options.model
@click.option("--out", metavar="FILE", default=STANDARD_STREAM, help="A CSV, TSV or Parquet file.")
@click.option("--proba", is_flag=True, help="Give each class's probability.")
@click.option(
    "--at",
    metavar="TIME",
    type=float,
    multiple=True,
    help="Give the chance of surviving this time.",
)
@click.option("--keep", metavar="COLUMN", multiple=True, help="A column to copy, such as an id.")
@options.quiet
@options.roles
@options.reading
def predict(
    data: str,
    model: str,
    out: str,
    proba: bool,
    at: tuple[float, ...],
    keep: tuple[str, ...],
    quiet: bool,
    roles: Roles,
    reading: Reading,
) -> None:
    """Predict each row of DATA, by default as CSV. Columns are matched by name."""
    check_destination(out, [data, model], is_model=False)
    estimator = bonsai.load(model)
    if proba and not isinstance(estimator, bonsai.BonsaiClassifier):
        raise ValueError(f"--proba needs a classifier, but {model} is for {task_of(estimator)}.")
    if at and not isinstance(estimator, bonsai.BonsaiSurvival):
        raise ValueError(f"--at needs a survival model, but {model} is for {task_of(estimator)}.")
    contents, schema = _read_for(estimator, data, reading, quiet, to_predict=True)
    copies: Iterator[dict[str, Any]] = itertools.repeat({})
    if keep:
        if isinstance(contents, Libsvm):
            raise ValueError("--keep names a column, but a libsvm file has no names.")
        at_name = {contents.names[index]: index for index in contents.find_all(keep, "--keep")}
        table = read_table(contents, [*at_name.values()], [*at_name], lambda own, i: own.columns[i])
        copies = (dict(zip(at_name, own.columns, strict=True)) for own in tables_of(table))
    X = examples.for_prediction(contents, roles, schema)
    del contents  # its text takes more memory than the numbers

    def tables() -> Iterator[Any]:
        for rows, kept in zip(tables_of(X, "Predicting"), copies, strict=False):
            predicted = predictions(estimator, rows, proba, at)
            if clashes := kept.keys() & predicted.keys():
                raise ValueError(
                    f"Cannot --keep {min(clashes)!r}: the output has a column of that name."
                )
            yield pa.table(kept | predicted)

    output.write_tables(tables(), out)


@program.command("eval")
@click.argument("data")
@options.model
@options.target
@options.weight
@options.qid
@options.quiet
@options.roles
@options.reading
def evaluate(data: str, model: str, quiet: bool, roles: Roles, reading: Reading) -> None:
    """Score a model on DATA.

    Without --target, it takes the target and the weights of the fit.
    """
    estimator = bonsai.load(model)
    contents, schema = _read_for(estimator, data, reading, quiet, to_predict=False)
    fitted = unwrap(estimator)
    if fitted.is_multi_label:
        roles = with_label_targets(roles, fitted)
    n_labels = fitted.ensemble.n_outputs if fitted.is_multi_label else 0
    task = task_of(estimator)
    rows = examples.for_evaluation(contents, roles, schema, fitted.classes, task, n_labels)
    del contents  # its text takes more memory than the numbers
    scores = reports.as_table({"rows": len(rows.y)} | scores_of(estimator, rows))
    for role, names in [("Target", rows.precedent.target), ("Weight", rows.precedent.weight)]:
        if names and not (roles.target or (role == "Weight" and roles.weight)):
            click.echo(f"{role}: {listed(names)}", err=True)
    output.write_table(scores)


@program.command()
@click.argument("data", required=False)
@click.option(
    "--rows",
    metavar="N",
    type=click.IntRange(2),
    help=f"The rows to generate without DATA; {_BENCH_ROWS} by default.",
)
@options.training
@options.reading
def bench(
    data: str | None,
    rows: int | None,
    task: str | None,
    config: str | None,
    settings: tuple[str, ...],
    roles: Roles,
    reading: Reading,
) -> None:
    """Time fit and predict here, on DATA or on generated rows."""
    if data is not None and rows is not None:
        raise click.UsageError("Give DATA or --rows, but not both.")
    params = {"verbose": int(sys.stderr.isatty())} | read_parameters(config, settings)
    task, read_seconds = implied_task(params, task), None
    if data is not None:
        start = time.perf_counter()
        task, train = _read_training(data, reading, _scratch(quiet=False), roles, task, params)
        read_seconds = time.perf_counter() - start
    elif roles != Roles():
        raise ValueError("Columns were named, but no DATA.")
    else:
        train = _generated(rows or _BENCH_ROWS, task)
    estimator = ESTIMATORS[task or REGRESSION](**with_typed_keys(params, train.X, train.y))
    output.write_table(reports.timings(estimator, train, read_seconds))


def _generated(n_rows: int, task: str | None) -> Examples:
    X, y = make_friedman1(n_rows, _BENCH_COLUMNS, noise=1, random_state=0)
    if task == RANKING:
        return Examples(X, abs(y) // 6, groups=np.arange(n_rows) // _BENCH_QUERY)
    if task == SURVIVAL:
        return Examples(X, np.column_stack([y <= np.median(y), abs(y)]))
    return Examples(X, y > y.mean() if task == CLASSIFICATION else abs(y))


@program.command()
@options.model
def dump(model: str) -> None:
    """Print a model's trees, for people to read."""
    output.write_text(bonsai.load(model).model_.dump() + "\n")


@program.command()
@options.model
def importance(model: str) -> None:
    """Rank a model's features by their share of the gain."""
    output.write_table(reports.importances(bonsai.load(model)))


@program.command()
def info() -> None:
    """Show the build, devices, growers and objectives."""
    bonsai.show_versions()
    output.write_text(reports.capabilities())


@program.command()
@options.task
def params(task: str | None) -> None:
    """Print the default parameters, as TOML for --config."""
    output.write_text(defaults_as_toml(task))
