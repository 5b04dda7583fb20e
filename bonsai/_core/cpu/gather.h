/* Copying the bins and cells of scattered rows next to each other, for the adders to read. */
#ifndef BONSAI_GATHER_H
#define BONSAI_GATHER_H

#include "cells.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

#define PREFETCH_ROWS 24 /* a list of rows to gather must be readable this far past its end */

typedef struct {
    const uint64_t *panel; /* `width` words a row, each the bins of one strip */
    int64_t width;
    int64_t first, last;   /* the strips to gather */
    uint64_t *strips;      /* where they go, `stride` words apart */
    int64_t stride;
    const int64_t *cells;
    int64_t *gathered_cells;
} Gather;

FORMULA void gather_cell(Gather gather, const uint32_t *rows, int64_t i, int words) {
    int64_t later = rows[i + PREFETCH_ROWS];
    prefetch(gather.panel + later * gather.width);
    prefetch(gather.cells + later * words);
    copy_cell(gather.gathered_cells + i * words, gather.cells + (int64_t)rows[i] * words, words);
}

FORMULA void gather_as(Gather gather, const uint32_t *rows, int64_t n, int width, int words) {
    int64_t i = 0;
    gather.width = width;
#ifdef __AVX2__
    /* Two strips of four rows are transposed at once. */
    for (; gather.width > 1 && i + 4 <= n; i += 4) {
        const uint64_t *from[4];
        for (int j = 0; j < 4; j++) {
            from[j] = gather.panel + rows[i + j] * gather.width;
            gather_cell(gather, rows, i + j, words);
        }
        for (int64_t strip = 0; strip < gather.width; strip += 2) {
            if (gather.width > 4 && (strip + 1 < gather.first || strip > gather.last)) continue;
            __m256i halves[2];
            for (int j = 0; j < 2; j++) {
                __m128i low = _mm_loadu_si128((const __m128i *)(from[j] + strip));
                __m128i high = _mm_loadu_si128((const __m128i *)(from[j + 2] + strip));
                halves[j] = _mm256_inserti128_si256(_mm256_castsi128_si256(low), high, 1);
            }
            uint64_t *to = gather.strips + strip * gather.stride + i;
            _mm256_storeu_si256((__m256i *)to, _mm256_unpacklo_epi64(halves[0], halves[1]));
            _mm256_storeu_si256((__m256i *)(to + gather.stride),
                                _mm256_unpackhi_epi64(halves[0], halves[1]));
        }
    }
#endif
    for (; i < n; i++) {
        const uint64_t *from = gather.panel + rows[i] * gather.width;
        gather_cell(gather, rows, i, words);
#pragma GCC unroll 8
        for (int64_t strip = 0; strip < gather.width; strip++) {
            if (gather.width > 4 && (strip < gather.first || strip > gather.last)) continue;
            gather.strips[strip * gather.stride + i] = from[strip];
        }
    }
}

FORMULA void gather_by_width(Gather gather, const uint32_t *rows, int64_t n, int words) {
    if (gather.width == 1) gather_as(gather, rows, n, 1, words);
    if (gather.width == 2) gather_as(gather, rows, n, 2, words);
    if (gather.width == 4) gather_as(gather, rows, n, 4, words);
    if (gather.width == 8) gather_as(gather, rows, n, 8, words);
}

static __attribute__((noinline)) void gather_rows(Gather gather, const uint32_t *rows, int64_t n,
                                                  int words) {
    if (words == 1) gather_by_width(gather, rows, n, 1);
    if (words == 2) gather_by_width(gather, rows, n, 2);
    if (words == 4) gather_by_width(gather, rows, n, 4);
}

#endif
