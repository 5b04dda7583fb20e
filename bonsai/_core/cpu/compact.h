/* Compact cells: a gradient, a hessian and a count in one word, for sums over a few rows.
 *
 * Adding a row to a one-word cell is about a third quicker than to a wider one, but one word cannot
 * hold the sums of a whole node. So rows are added to compact tables a stretch at a time, and a
 * table is spilled into the full-width one whenever it has a cell that is an eighth full. A stretch
 * is cut so that all its rows together fill at most seven eighths, so no field can overflow.
 *
 *   bits 37 to 63   the gradient, signed
 *   bits 11 to 36   the hessian
 *   bits  0 to 10   the count */
#ifndef BONSAI_COMPACT_H
#define BONSAI_COMPACT_H

#include "cells.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

#define COUNT_BITS 11
#define VALUE_BITS 26 /* of a hessian, and of a gradient's magnitude */
#define GRADIENT_SHIFT (COUNT_BITS + VALUE_BITS)

#define LOW_FIELDS ((INT64_C(1) << GRADIENT_SHIFT) - 1)

#define STRETCH_ROWS (7 << (COUNT_BITS - 3))
#define STRETCH_SUM (INT64_C(7) << (VALUE_BITS - 3))
#define MOST_STRETCHES 8 /* of STRETCH_ROWS rows */

FORMULA int64_t compact_row(int64_t g, int64_t h) {
    return (int64_t)(((uint64_t)g << GRADIENT_SHIFT) + ((uint64_t)h << COUNT_BITS) + 1);
}

/* Whether every row's compact cell is exact, given the `row_size` of all of them or-ed together. */
FORMULA uint64_t row_size(int64_t g, int64_t h) {
    return (uint64_t)(g + (1 << VALUE_BITS)) >> 1 | (uint64_t)h;
}
FORMULA int fits_compact(uint64_t sizes) { return sizes >> VALUE_BITS == 0; }

FORMULA Sums unpack_compact(int64_t cell) {
    /* Offsetting the sign stands in for an arithmetic shift, which AVX2 lacks. */
    uint64_t bits = (uint64_t)cell ^ UINT64_C(1) << 63;
    Sums sums = {(int64_t)(bits >> GRADIENT_SHIFT) - (1 << VALUE_BITS),
                 (int64_t)(bits >> COUNT_BITS) & ((1 << VALUE_BITS) - 1),
                 (int64_t)bits & ((1 << COUNT_BITS) - 1)};
    return sums;
}

/* Write the full-width cells of n compact ones. */
FORMULA void widen(const int64_t *restrict compact, int64_t n, int count_bits,
                   int64_t *restrict cells, int words) {
    for (int64_t i = 0; i < n; i++) {
        pack_cell(cells + i * words, unpack_compact(compact[i]), count_bits, words);
    }
}

/* Bound the larger of two sums over a few rows: of their hessians, and of the magnitudes of their
 * gradients. Parts of a cell are summed as they stand, which takes few operations. */
FORMULA int64_t largest_sum(const int64_t *compact, int64_t n) {
    uint64_t high = 0, low = 0;
    int64_t i = 0;
#ifdef __AVX2__
    FourWords highs = {0}, lows = {0};
    for (; i + 4 <= n; i += 4) {
        __m256i cells = _mm256_loadu_si256((const __m256i *)(compact + i));
        highs += (FourWords)_mm256_srli_epi64(_mm256_abs_epi32(cells), 32);
        lows += (FourWords)cells & LOW_FIELDS;
    }
    for (int k = 0; k < 4; k++) high += highs[k], low += lows[k];
#endif
    for (; i < n; i++) {
        int64_t half = compact[i] >> 32;
        high += half < 0 ? -half : half, low += compact[i] & LOW_FIELDS;
    }
    /* A hessian's top bits take less than 1 from the magnitude of a negative gradient. */
    int64_t g_sum = (int64_t)(high >> (GRADIENT_SHIFT - 32)) + n;
    int64_t h_sum = (int64_t)(low >> COUNT_BITS);
    return g_sum > h_sum ? g_sum : h_sum;
}

/* Write where each stretch of at most STRETCH_ROWS rows ends. Return the number of stretches, or 0
 * if the rows are so large that it would take more than MOST_STRETCHES. */
static int cut_stretches(const int64_t *compact, int64_t n, int32_t *ends) {
    const int64_t step = STRETCH_ROWS / MOST_STRETCHES;
    int64_t spent = 0;
    int last = 0;
    for (int64_t start = 0; start < n; start += step) {
        int64_t end = start + step < n ? start + step : n;
        int64_t sum = largest_sum(compact + start, end - start);
        if (sum > STRETCH_SUM) return 0;
        if (spent + sum > STRETCH_SUM) last++, spent = 0;
        spent += sum;
        ends[last] = (int32_t)end;
    }
    return last + 1;
}

/* Whether some field of a compact table is an eighth full. `size` may be rounded up to 8. */
FORMULA int needs_spill(const int64_t *table, int size) {
    const uint64_t offset = UINT64_C(1) << (GRADIENT_SHIFT + VALUE_BITS - 3);
    const uint64_t top_bits = UINT64_C(7) << 61 | UINT64_C(7) << (GRADIENT_SHIFT - 3) |
                              UINT64_C(7) << (COUNT_BITS - 3);
    uint64_t seen = 0;
#pragma GCC unroll 4
    for (int i = 0; i < ((size + 7) & ~7); i++) seen |= (uint64_t)table[i] + offset;
    return (seen & top_bits) != 0;
}

FORMULA void spill_as(int64_t *restrict compact, int size, int count_bits, int64_t *restrict table,
                      int words) {
    for (int64_t i = 0; i < size; i++) {
        int64_t cell[4];
        pack_cell(cell, unpack_compact(compact[i]), count_bits, words);
        for (int word = 0; word < words; word++) table[i * words + word] += cell[word];
        compact[i] = 0;
    }
}

/* Add a compact table to a full-width one, and clear it. */
static void spill(int64_t *compact, int size, Packing packing, int64_t *table) {
    if (packing.words == 2) spill_as(compact, size, packing.count_bits, table, 2);
    if (packing.words == 4) spill_as(compact, size, packing.count_bits, table, 4);
}

#endif
