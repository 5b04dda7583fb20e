/* Running sums along a list of cells, which start anew at each segment. */
#ifndef BONSAI_SEGMENTS_H
#define BONSAI_SEGMENTS_H

#include "cells.h"

/* A key's lowest bit is set where a segment starts. `running` carries over between calls. Masking
 * it takes no branch, which short segments would make unpredictable. */
FORMULA void sum_segments(const uint32_t *restrict keys, const int64_t *restrict cells, int64_t n,
                          int64_t *restrict running, int64_t *restrict sums, int words) {
    static const int64_t masks[2][4] = {{-1, -1, -1, -1}, {0, 0, 0, 0}};
#define SUM_SEGMENTS(Cell)                                                               \
    {                                                                                    \
        Cell sum = *(Cell *)running;                                                     \
        _Pragma("GCC unroll 4") for (int64_t i = 0; i < n; i++) {                        \
            sum = (sum & *(const Cell *)masks[keys[i] & 1]) + ((const Cell *)cells)[i];  \
            ((Cell *)sums)[i] = sum;                                                     \
        }                                                                                \
        *(Cell *)running = sum;                                                          \
    }
    if (words == 1) SUM_SEGMENTS(int64_t)
    if (words == 2) SUM_SEGMENTS(TwoWords)
    if (words == 4) SUM_SEGMENTS(FourWords)
#undef SUM_SEGMENTS
}

#define lowest_bit(word) __builtin_ctzll(word)
#define count_bits_set(word) __builtin_popcountll(word)

#endif
