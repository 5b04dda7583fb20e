/* Dividing row numbers between two children, in the widest vectors that the build has. */
#ifndef BONSAI_DIVIDE_H
#define BONSAI_DIVIDE_H

#include "arithmetic.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

/* Append each of n rows to `left` if its flag is set and else to `right`, and return how many
 * went left. Both need room for n, and `left` may be at or before `rows` in the same array. */
FORMULA int64_t divide_by_flags(const uint32_t *rows, const uint8_t *flags, int64_t n,
                                uint32_t *left, uint32_t *right) {
    int64_t i = 0, n_left = 0;
#if defined(__AVX512F__)
    for (; i + 16 <= n; i += 16) {
        __m128i own = _mm_loadu_si128((const __m128i *)(flags + i));
        __mmask16 goes_left = _mm_test_epi8_mask(own, own);
        __m512i numbers = _mm512_loadu_si512(rows + i);
        /* Compressing straight to memory is very slow on Zen 4. */
        _mm512_storeu_si512(left + n_left, _mm512_mask_compress_epi32(numbers, goes_left, numbers));
        _mm512_storeu_si512(right + i - n_left,
                            _mm512_mask_compress_epi32(numbers, ~goes_left, numbers));
        n_left += __builtin_popcount(goes_left);
    }
#elif defined(__AVX2__)
    /* For each four flags, the lanes that are set, a byte each. */
    static const uint32_t LANES[16] = {0, 0, 1, 0x100, 2, 0x200, 0x201, 0x20100,
                                       3, 0x300, 0x301, 0x30100, 0x302, 0x30200, 0x30201, 0x3020100};
    for (; i + 4 <= n; i += 4) {
        uint32_t own;
        memcpy(&own, flags + i, 4);
        unsigned goes_left = own * 0x10204080u >> 28;
        __m128 numbers = _mm_loadu_ps((const float *)(rows + i));
        __m128i to_left = _mm_cvtepu8_epi32(_mm_cvtsi32_si128(LANES[goes_left]));
        __m128i to_right = _mm_cvtepu8_epi32(_mm_cvtsi32_si128(LANES[goes_left ^ 15]));
        _mm_storeu_ps((float *)(left + n_left), _mm_permutevar_ps(numbers, to_left));
        _mm_storeu_ps((float *)(right + i - n_left), _mm_permutevar_ps(numbers, to_right));
        n_left += __builtin_popcount(goes_left);
    }
#endif
    for (; i < n; i++) {
        left[n_left] = right[i - n_left] = rows[i];
        n_left += flags[i];
    }
    return n_left;
}

#endif
