"""Putting each categorical feature's categories in order, once a tree.

The categories are ranked by their mean gradient over the tree's rows. The engine scans a
histogram's cells in that order, so a split is a rank, and stands for the set of categories up to
it. One order for all nodes keeps sibling subtraction and the oblivious grower as they are, and it
overfits less than an order for each node.
"""

from libc.math cimport fabs, ldexp, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t
from libc.stdlib cimport free, qsort
from libc.string cimport memset

from bonsai._core.formulas cimport N_EXPONENTS, rows_counted, to_double
from bonsai._core.memory cimport reserve
from bonsai._core.tree_log cimport SET_SIZE, SET_WORDS

import numpy as np

cdef double PRIOR_ROWS = 10  # of gradient zero, added to every category
cdef int FEW_CATEGORIES = 16  # with more, a category's sum is shrunk by its standard error
cdef double MANTISSA_SQUARED = 2.16  # the mean of m^2 where log(m) is uniform and 1 <= m < 2


cdef struct KeyedCode:
    double key
    int code


cdef int by_key(const void* a, const void* b) noexcept nogil:
    cdef double first = (<const KeyedCode*>a).key, second = (<const KeyedCode*>b).key
    return (first > second) - (first < second)


cdef double sum_of_squares(const int64_t* exponents, int shift) noexcept nogil:
    """Estimate it in the tree's units, from exponents alone."""
    cdef int exponent
    cdef double total = 0
    for exponent in range(1, N_EXPONENTS - 1):
        if exponents[exponent]:
            total += ldexp(exponents[exponent], 2 * (exponent - 1023 + shift))
    return MANTISSA_SQUARED * total


cdef void rank_categories(
    const Sums* sums,
    int n,
    Sums total,
    double prior,
    double variance,
    KeyedCode* keyed,
    uint16_t* ranks,
) noexcept nogil:
    """`variance` is that of the gradient sum of all rows. Equal keys share a rank.

    Most keys of a large column are zero, so only the first such is sorted. The others go last.
    """
    cdef int i, rank = 0, n_sorted = 0, end = n, first_zero = -1
    cdef double g, share, hessian = max(to_double(total.h), 1.0)
    for i in range(n):
        share = to_double(sums[i].h) / hessian
        g = to_double(sums[i].g) - share * to_double(total.g)
        if n > FEW_CATEGORIES:
            g = max(fabs(g) - sqrt(variance * (share + prior)), 0.0) * (1 if g > 0 else -1)
        if g == 0 and first_zero >= 0:
            end -= 1
            keyed[end].code = i
            continue
        first_zero = i if g == 0 else first_zero
        keyed[n_sorted] = KeyedCode(g / (share + prior), i)
        n_sorted += 1
    qsort(keyed, n_sorted, sizeof(KeyedCode), by_key)
    for i in range(n_sorted):
        rank += i > 0 and keyed[i].key != keyed[i - 1].key
        ranks[keyed[i].code] = rank
    for i in range(end, n):
        ranks[keyed[i].code] = ranks[first_zero]
    ranks[n] = n  # missing stays missing


cdef class CategoryOrder:
    """The ranks of the categories in the tree that is growing, or was grown last."""

    def __init__(self, Engine engine not None):
        self.engine = engine
        self.ranks = np.zeros(engine.first_category[engine.n_features], np.uint16)

    def __dealloc__(self):
        free(self.sum_buffer.data)
        free(self.keyed_buffer.data)

    cdef int arrange(
        self, const uint8_t* features, Sums total, const int64_t* exponents, int g_shift
    ) except -1 nogil:
        """Rank the categories of a tree's features, and give the engine the ranks."""
        cdef Py_ssize_t n_categories = self.ranks.shape[0], feature, first, n
        if n_categories == 0 or total.n == 0:
            return 0
        cdef Sums* sums = <Sums*>reserve(&self.sum_buffer, n_categories * sizeof(Sums))
        cdef KeyedCode* keyed = <KeyedCode*>reserve(
            &self.keyed_buffer, n_categories * sizeof(KeyedCode)
        )
        self.engine.sum_categories(sums)

        cdef double selected = <double>total.n / self.engine.n_rows
        cdef double prior = PRIOR_ROWS / (selected * rows_counted(exponents))
        cdef double variance = selected * sum_of_squares(exponents, g_shift)
        for feature in range(self.engine.n_features):
            first = self.engine.first_category[feature]
            n = self.engine.first_category[feature + 1] - first - 1
            if n > 0 and features[feature]:
                rank_categories(sums + first, n, total, prior, variance, keyed, &self.ranks[first])
        return self.engine.order_categories(&self.ranks[0])

    cdef int write_set(self, int feature, int last_rank, TreeLog log) except -1 nogil:
        """Log a split's `set_size` and `set_words`; see `Forest`. A number has no words."""
        cdef Py_ssize_t code, first = self.engine.first_category[feature]
        cdef Py_ssize_t n_codes = self.engine.first_category[feature + 1] - first - 1
        cdef int size = (n_codes + 31) // 32
        (<int32_t*>log.extend(SET_SIZE, 1))[0] = size
        cdef uint32_t* words = <uint32_t*>log.extend(SET_WORDS, size)
        memset(words, 0, size * sizeof(uint32_t))
        for code in range(n_codes):
            words[code // 32] |= <uint32_t>(self.ranks[first + code] <= last_rank) << code % 32
        return 0
