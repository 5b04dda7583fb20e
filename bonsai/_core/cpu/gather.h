/* Copying the bins and cells of scattered rows next to each other, for the adders to read. */
#ifndef BONSAI_GATHER_H
#define BONSAI_GATHER_H

#include <string.h>

#include "cells.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

#define PREFETCH_ROWS 24 /* a list of rows to gather must be readable this far past its end */

typedef struct {
    const uint8_t *panel;  /* `width` bytes a row, of which every 8 are the bins of one strip */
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
    if (gather.width & (gather.width - 1)) prefetch(gather.panel + (later + 1) * gather.width - 1);
    prefetch(gather.cells + later * words);
    copy_cell(gather.gathered_cells + i * words, gather.cells + (int64_t)rows[i] * words, words);
}

FORMULA void gather_as(Gather gather, const uint32_t *rows, int64_t n, int width, int words) {
    int64_t i = 0, n_strips = (width + 7) / 8;
    gather.width = width;
#ifdef __AVX2__
    /* Two strips of four rows are transposed at once. */
    for (; n_strips > 1 && i + 4 <= n; i += 4) {
        const uint8_t *from[4];
        for (int j = 0; j < 4; j++) {
            from[j] = gather.panel + rows[i + j] * gather.width;
            gather_cell(gather, rows, i + j, words);
        }
        for (int64_t strip = 0; strip < n_strips; strip += 2) {
            if (n_strips > 4 && (strip + 1 < gather.first || strip > gather.last)) continue;
            __m256i halves[2];
            for (int j = 0; j < 2; j++) {
                __m128i low = _mm_loadu_si128((const __m128i *)(from[j] + 8 * strip));
                __m128i high = _mm_loadu_si128((const __m128i *)(from[j + 2] + 8 * strip));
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
        const uint8_t *from = gather.panel + rows[i] * gather.width;
        gather_cell(gather, rows, i, words);
#pragma GCC unroll 8
        for (int64_t strip = 0; strip < n_strips; strip++) {
            if (n_strips > 4 && (strip < gather.first || strip > gather.last)) continue;
            memcpy(gather.strips + strip * gather.stride + i, from + 8 * strip, 8);
        }
    }
}

FORMULA void gather_by_width(Gather gather, const uint32_t *rows, int64_t n, int words) {
    if (gather.width == 8) gather_as(gather, rows, n, 8, words);
    else if (gather.width == 16) gather_as(gather, rows, n, 16, words);
    else if (gather.width == 32) gather_as(gather, rows, n, 32, words);
    else if (gather.width == 64) gather_as(gather, rows, n, 64, words);
    else gather_as(gather, rows, n, (int)gather.width, words);
}

static __attribute__((noinline)) void gather_rows(Gather gather, const uint32_t *rows, int64_t n,
                                                  int words) {
    if (words == 1) gather_by_width(gather, rows, n, 1);
    if (words == 2) gather_by_width(gather, rows, n, 2);
    if (words == 4) gather_by_width(gather, rows, n, 4);
}

#endif
