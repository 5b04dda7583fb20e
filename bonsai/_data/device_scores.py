"""Scores that lie on a GPU, with the passes over them that metrics are made of."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bonsai._data.weights import Weights
from bonsai._runtime.aliases import Floats, Indices
from bonsai._runtime.devices import DeviceArray, cuda


@dataclass(frozen=True, eq=False)
class DeviceScores:
    """An array of shape (n_outputs, n_rows), and the `Kernels` that write it.

    Targets, weights and labels are given as host arrays. Each is uploaded the first time, so pass
    the same C-contiguous array in every round, or a view of it, and never change it.
    """

    array: DeviceArray
    kernels: Any
    n_threads: int
    _kept: dict[Any, Any] = field(default_factory=dict)  # shared by views and conversions

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, outputs: slice) -> Self:
        return replace(self, array=self.array[outputs])

    def to_host(self) -> Floats:
        self.kernels.wait()
        scores: Floats = self.array.to_host(self.n_threads)
        return scores

    def take(self, rows: Indices) -> Self:
        """Return the scores of some rows, which are valid until the next call."""
        taken = self._room("taken", (len(self), len(rows)))
        self.kernels.wait()
        cuda().copy(self.array.T, taken.T, 1, rows=rows)
        return replace(self, array=taken)

    def remember(self, pairs: Iterable[tuple[NDArray[Any] | None, DeviceArray]]) -> None:
        """Take host arrays with the copies that the GPU already has of them."""
        self._kept.update({_identity(own): (own, copy) for own, copy in pairs if own is not None})

    def uploaded(self, values: NDArray[Any] | None) -> DeviceArray | None:
        if values is None:
            return None
        if (key := _identity(values)) not in self._kept:
            self._kept[key] = values, self._to_device(values)  # so that its address stays its own
        return self._kept[key][1]

    def record(self, arrays: Any) -> Any:
        """Return a named tuple of host arrays, with each `uploaded`."""
        return type(arrays)(*map(self.uploaded, arrays))

    def scratch(self, name: str, n: int) -> Self:
        """Return room for one output of n values, which the next call with this name reuses."""
        return replace(self, array=self._room(name, (1, n)))

    def _room(self, name: str, shape: tuple[int, ...]) -> DeviceArray:
        if (key := (name, shape)) not in self._kept:
            self._kept[key] = cuda().DeviceArray.empty(shape, np.float64, self.array.device)
        return self._kept[key]

    def _to_device(self, values: NDArray[Any]) -> DeviceArray:
        return cuda().to_device(values, self.array.device, self.n_threads)

    def clipped_errors(self, targets: Floats, multiple: float) -> tuple[DeviceArray, DeviceArray]:
        """Return these less the targets, within a multiple of the median size; and as many ones."""
        errors, ones = self.kernels.clip_errors(self.array, self.uploaded(targets), multiple)
        return errors, ones

    def _convert(self, name: str, operand: DeviceArray | None = None) -> Self | None:
        result = self._room(name, self.array.shape)
        is_defined = self.kernels.convert(name, self.array, operand, result)
        return replace(self, array=result) if is_defined else None

    def converted(self, name: str, targets: Floats | None = None) -> Self:
        """Return the "exp", "sigmoid", "negative", "probabilities" or "relative error" of these.

        Like `sorted` and `logarithms`, it is valid until the next of the same kind.
        """
        result = self._convert(name, self.uploaded(targets))
        assert result is not None
        return result

    def sorted(self, order: tuple[int, ...]) -> Self:
        """Return each row's scores, with the lowest at output `order[0]`, and so on."""
        if (key := ("order", order)) not in self._kept:
            self._kept[key] = self._to_device(np.array(order, np.int64))
        result = self._convert("sorted", self._kept[key])
        assert result is not None
        return result

    def logarithms(self) -> Self | None:
        """Return None unless all are positive."""
        return self._convert("log")

    def sum_losses(
        self, code: int, parameters: Floats, targets: Floats | None, weights: Weights, cap: float
    ) -> Fraction | None:
        """See evaluation.pyx."""
        given = map(self.uploaded, (targets, weights.factors, weights.copies))
        total: Fraction | None = self.kernels.sum_losses(code, parameters, self.array, *given, cap)
        return total

    def mean(self, weights: Weights) -> float:
        """Return `weights.mean` of one output."""
        own = self.sum_losses(0, np.zeros(1), None, weights, math.inf)
        return weights.divide(weights.communicator.add_exact(own))

    def weighted_sum(self, factors: Floats) -> Fraction | None:
        """Return the exact sum of one output times some factors."""
        given = self.array, None, self.uploaded(factors), None, math.inf
        total: Fraction | None = self.kernels.sum_losses(0, np.zeros(1), *given)
        return total

    def count_outcomes(self, labels: Floats, integers: Indices | None, n_classes: int) -> Indices:
        """See evaluation.pyx."""
        given = map(self.uploaded, (labels, integers))
        counts: Indices = self.kernels.count_outcomes(self.array, *given, n_classes)
        return counts

    def ratios(self, labels: Floats, factors: Floats) -> Self:
        """Return an `OutcomeRatio` of device.h for each row, as one output."""
        results = self.scratch("ratios", labels.shape[1])
        self.kernels.find_ratios(self.array, self.uploaded(labels), factors, results.array)
        return results

    def areas(self, labels: NDArray[Any], weights: Indices, positive: int) -> tuple[float, float]:
        """Return `curves.areas` of one output, for one label against the rest."""
        given = map(self.uploaded, (labels, weights))
        areas: tuple[float, float] = self.kernels.areas(self.array, *given, positive)
        return areas


Raw = Floats | DeviceScores  # scores of shape (n_outputs, n_rows), where a fit keeps them


def on_host(scores: Raw) -> Floats:
    return scores.to_host() if isinstance(scores, DeviceScores) else scores


def take_rows(scores: Raw, rows: Indices) -> Raw:
    """Return the scores of some rows where they lie; on the host, if a member has none of them."""
    if isinstance(scores, DeviceScores):
        return scores.take(rows) if len(rows) else np.empty((len(scores), 0))
    return scores.take(rows, axis=1)


def _identity(values: NDArray[Any]) -> tuple[int, int, str]:
    return values.ctypes.data, values.size, values.dtype.char
