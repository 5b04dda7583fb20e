/* Dividing row numbers between two children, in the widest vectors that the build has. */
#ifndef BONSAI_DIVIDE_H
#define BONSAI_DIVIDE_H

#include "cells.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

#define DIVIDE_AHEAD 128 /* a list of rows to divide must be readable this far past its end */

FORMULA int64_t bin_in(const uint8_t *column, int64_t row, int bin_bytes) {
    return bin_bytes == 1 ? column[row] : ((const uint16_t *)column)[row];
}

/* A bit for each of eight rows that goes left. Later rows' bins are requested meanwhile. */
FORMULA unsigned flags_of(const uint32_t *rows, const uint8_t *column, const uint8_t *goes_left,
                          int bin_bytes) {
    unsigned flags = 0;
    prefetch(column + (int64_t)rows[DIVIDE_AHEAD] * bin_bytes);
    prefetch(column + (int64_t)rows[DIVIDE_AHEAD + 4] * bin_bytes);
    for (int k = 7; k >= 0; k--) flags = 2 * flags + goes_left[bin_in(column, rows[k], bin_bytes)];
    return flags;
}

#if defined(__AVX512F__)
/* Compressing straight to memory is very slow on Zen 4. */
FORMULA void store_flagged(uint32_t *to, __m256i numbers, unsigned flags) {
    _mm256_storeu_si256((__m256i *)to, _mm256_mask_compress_epi32(numbers, flags, numbers));
}
#elif defined(__AVX2__)
/* For each eight flags, the lanes that are set, a byte each. */
#define LANE(m, i) ((uint64_t)((m) >> i & 1) * i << 8 * __builtin_popcount((m) & ((1 << i) - 1)))
#define LANES_1(m) \
    LANE(m, 1) | LANE(m, 2) | LANE(m, 3) | LANE(m, 4) | LANE(m, 5) | LANE(m, 6) | LANE(m, 7)
#define LANES_4(m) LANES_1(m), LANES_1(m + 1), LANES_1(m + 2), LANES_1(m + 3)
#define LANES_16(m) LANES_4(m), LANES_4(m + 4), LANES_4(m + 8), LANES_4(m + 12)
#define LANES_64(m) LANES_16(m), LANES_16(m + 16), LANES_16(m + 32), LANES_16(m + 48)
static const uint64_t SET_LANES[256] = {LANES_64(0), LANES_64(64), LANES_64(128), LANES_64(192)};

FORMULA void store_flagged(uint32_t *to, __m256i numbers, unsigned flags) {
    __m256i lanes = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)&SET_LANES[flags]));
    _mm256_storeu_si256((__m256i *)to, _mm256_permutevar8x32_epi32(numbers, lanes));
}
#endif

#ifdef __AVX2__
/* Append eight numbers, which come after `done` others, to the side that each is flagged for. */
FORMULA void deal_eight(__m256i numbers, unsigned flags, uint32_t *left, uint32_t *right,
                        int64_t done, int64_t *n_left) {
    store_flagged(left + *n_left, numbers, flags);
    store_flagged(right + done - *n_left, numbers, flags ^ 255);
    *n_left += __builtin_popcount(flags);
}
#endif

/* List the n rows from `first` on: those with a flag of 1 in `left`, and the others in `right`.
 * Return how many are flagged. */
static int64_t list_flagged(const uint8_t *flags, int64_t first, int64_t n, uint32_t *left,
                            uint32_t *right) {
    int64_t i = 0, n_left = 0;
#ifdef __AVX2__
    for (; i + 8 <= n; i += 8) {
        __m128i eight = _mm_slli_epi16(_mm_loadl_epi64((const __m128i *)(flags + first + i)), 7);
        __m256i numbers = _mm256_add_epi32(_mm256_set1_epi32((int32_t)(first + i)),
                                           _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
        deal_eight(numbers, (unsigned)_mm_movemask_epi8(eight), left, right, i, &n_left);
    }
#endif
    for (; i < n; i++) {
        left[n_left] = right[i - n_left] = (uint32_t)(first + i);
        n_left += flags[first + i];
    }
    return n_left;
}

FORMULA int64_t divide_as(uint32_t *rows, int64_t n, const uint8_t *column,
                          const uint8_t *goes_left, uint32_t *right, int bin_bytes) {
    int64_t i = 0, n_left = 0;
#ifdef __AVX2__
    for (; i + 8 <= n; i += 8) {
        unsigned flags = flags_of(rows + i, column, goes_left, bin_bytes);
        deal_eight(_mm256_loadu_si256((const __m256i *)(rows + i)), flags, rows, right, i, &n_left);
    }
#else
    for (; i + 8 <= n; i += 8) {
        unsigned flags = flags_of(rows + i, column, goes_left, bin_bytes);
        for (int k = 0; k < 8; k++, flags >>= 1) {
            rows[n_left] = right[i + k - n_left] = rows[i + k];
            n_left += flags & 1;
        }
    }
#endif
    for (; i < n; i++) {
        uint32_t row = rows[i];
        rows[n_left] = right[i - n_left] = row;
        n_left += goes_left[bin_in(column, row, bin_bytes)];
    }
    memcpy(rows + n_left, right, (n - n_left) * sizeof *rows);
    return n_left;
}

/* Put first the rows whose bin is flagged in `goes_left`, keeping both sides ascending, and count
 * them. `spare` has room for n rows. */
static int64_t divide_rows(uint32_t *rows, int64_t n, const uint8_t *column, int bin_bytes,
                           const uint8_t *goes_left, uint32_t *spare) {
    return bin_bytes == 1 ? divide_as(rows, n, column, goes_left, spare, 1)
                          : divide_as(rows, n, column, goes_left, spare, 2);
}

#endif
