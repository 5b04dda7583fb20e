/* Histogram cells of the CPU engine: a gradient, a hessian and a count in 1, 2 or 4 words.
 *
 *   1 word    g << count_bits | n        every row has the hessian `row_hess`
 *   2 words   g, h << count_bits | n
 *   4 words   g, h, n, 0
 *
 * Cells add word by word. `words` is a constant wherever these functions are inlined. */
#ifndef BONSAI_CELLS_H
#define BONSAI_CELLS_H

#include "splits.h"

typedef struct {
    int words, count_bits;
    int64_t row_hess;
} Packing;

typedef int64_t TwoWords __attribute__((vector_size(16), aligned(8)));
typedef int64_t FourWords __attribute__((vector_size(32), aligned(8)));

FORMULA void add_cell(int64_t *to, const int64_t *cell, int words) {
    if (words == 1) *to += *cell;
    if (words == 2) *(TwoWords *)to += *(const TwoWords *)cell;
    if (words == 4) *(FourWords *)to += *(const FourWords *)cell;
}

FORMULA void copy_cell(int64_t *to, const int64_t *cell, int words) {
    if (words == 1) *to = *cell;
    if (words == 2) *(TwoWords *)to = *(const TwoWords *)cell;
    if (words == 4) *(FourWords *)to = *(const FourWords *)cell;
}

FORMULA void pack_cell(int64_t *cell, Sums sums, int count_bits, int words) {
    if (words == 1) cell[0] = (int64_t)((uint64_t)sums.g << count_bits) | sums.n;
    if (words == 2) cell[0] = sums.g, cell[1] = (sums.h << count_bits) | sums.n;
    if (words == 4) cell[0] = sums.g, cell[1] = sums.h, cell[2] = sums.n, cell[3] = 0;
}

FORMULA int64_t cell_count(const int64_t *cell, Packing packing, int words) {
    return words == 4 ? cell[2] : cell[words - 1] & ((INT64_C(1) << packing.count_bits) - 1);
}

FORMULA int64_t cell_gradient(const int64_t *cell, Packing packing, int words) {
    return words == 1 ? cell[0] >> packing.count_bits : cell[0];
}

FORMULA Sums unpack_cell(const int64_t *cell, Packing packing, int words) {
    Sums sums = {cell_gradient(cell, packing, words), 0, cell_count(cell, packing, words)};
    if (words == 1) sums.h = sums.n * packing.row_hess;
    if (words == 2) sums.h = (int64_t)((uint64_t)cell[1] >> packing.count_bits);
    if (words == 4) sums.h = cell[1];
    return sums;
}

/* Exact, and without the 64-bit multiply that AVX2 lacks. */
FORMULA double cell_hessian(const int64_t *cell, Packing packing, int words) {
    if (words == 1) return to_double(cell_count(cell, packing, 1)) * to_double(packing.row_hess);
    return to_double(unpack_cell(cell, packing, words).h);
}

#define prefetch(address) __builtin_prefetch(address)

#endif
