"""Putting each categorical feature's levels in order, once a tree.

The levels are ranked by their mean gradient over the tree's rows, and the ranks stand in for the
feature's bins while the tree grows. A split on ranks is then a set of levels. One order for all
nodes keeps sibling subtraction and the oblivious grower as they are, and it overfits less than an
order for each node.
"""

from libc.math cimport fabs, ldexp, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t
from libc.stdlib cimport free, qsort

from bonsai._core.arguments cimport expect
from bonsai._core.formulas cimport CENSUS_SIZE, census_rows, to_double
from bonsai._core.memory cimport reserve

import numpy as np

cdef double PRIOR_ROWS = 10  # of gradient zero, added to every level
cdef int FEW_LEVELS = 16  # with more, a level's sum is shrunk by its standard error
cdef double MANTISSA_SQUARED = 2.16  # the mean of m^2 where log(m) is uniform and 1 <= m < 2


cdef struct Level:
    double key
    int code


cdef int by_key(const void* a, const void* b) noexcept nogil:
    cdef double first = (<const Level*>a).key, second = (<const Level*>b).key
    return (first > second) - (first < second)


cdef double sum_of_squares(const int64_t* census, int shift) noexcept nogil:
    """Estimate it in the tree's units, from exponents alone."""
    cdef int exponent
    cdef double total = 0
    for exponent in range(1, CENSUS_SIZE - 1):
        if census[exponent]:
            total += ldexp(census[exponent], 2 * (exponent - 1023 + shift))
    return MANTISSA_SQUARED * total


cdef void rank_levels(
    const Sums* sums,
    int n,
    Sums total,
    double prior,
    double variance,
    Level* levels,
    uint16_t* ranks,
) noexcept nogil:
    """`variance` is that of the gradient sum of all rows. Levels with equal keys share a rank."""
    cdef int i, rank = 0
    cdef double g, share, hessian = max(to_double(total.h), 1.0)
    for i in range(n):
        share = to_double(sums[i].h) / hessian
        g = to_double(sums[i].g) - share * to_double(total.g)
        if n > FEW_LEVELS:
            g = max(fabs(g) - sqrt(variance * (share + prior)), 0.0) * (1 if g > 0 else -1)
        levels[i] = Level(g / (share + prior), i)
    qsort(levels, n, sizeof(Level), by_key)
    for i in range(n):
        rank += i > 0 and levels[i].key != levels[i - 1].key
        ranks[levels[i].code] = rank
    ranks[n] = n  # missing stays missing


cdef class CategoryOrder:
    """The ranks of the levels in the tree that is growing, or was grown last."""

    def __init__(self, Engine engine not None):
        self.engine = engine
        self.ranks = np.zeros(engine.first_level[engine.n_features], np.uint16)

    def __dealloc__(self):
        free(self.sum_buffer.data)
        free(self.level_buffer.data)

    cdef int arrange(
        self, const uint8_t* features, Sums total, const int64_t* census, int g_shift
    ) except -1 nogil:
        """Rank the levels of a tree's features, and have the engine take the ranks for bins."""
        cdef Py_ssize_t n_levels = self.ranks.shape[0], feature, first, n
        if n_levels == 0 or total.n == 0:
            return 0
        cdef Sums* sums = <Sums*>reserve(&self.sum_buffer, n_levels * sizeof(Sums))
        cdef Level* levels = <Level*>reserve(&self.level_buffer, n_levels * sizeof(Level))
        self.engine.sum_levels(sums)

        cdef double selected = <double>total.n / self.engine.n_rows
        cdef double prior = PRIOR_ROWS / (selected * census_rows(census))
        cdef double variance = selected * sum_of_squares(census, g_shift)
        for feature in range(self.engine.n_features):
            first = self.engine.first_level[feature]
            n = self.engine.first_level[feature + 1] - first - 1
            if n > 0 and features[feature]:
                rank_levels(sums + first, n, total, prior, variance, levels, &self.ranks[first])
        return self.engine.rank_rows(&self.ranks[0])

    def sets(self, const int32_t[::1] features, const int32_t[::1] bins):
        """Return `set_size` and `set_words` for the last tree's splits; see `Forest`."""
        cdef const int64_t[::1] first_level = self.engine.first_level
        cdef Py_ssize_t split, code, first, start = 0
        expect(bins.shape[0] == features.shape[0], "a bin for each split")
        sizes = np.zeros(features.shape[0], np.int32)
        cdef int32_t[::1] size_view = sizes
        for split in range(features.shape[0]):
            expect(0 <= features[split] < self.engine.n_features, "features of the fit")
            size_view[split] = (
                first_level[features[split] + 1] - first_level[features[split]] + 30
            ) // 32
            start += size_view[split]
        words = np.zeros(start, np.uint32)
        cdef uint32_t[::1] word_view = words
        start = 0
        for split in range(features.shape[0]):
            first = first_level[features[split]]
            for code in range(first_level[features[split] + 1] - first - 1):
                if self.ranks[first + code] <= bins[split]:
                    word_view[start + code // 32] |= <uint32_t>1 << code % 32
            start += size_view[split]
        return sizes, words
