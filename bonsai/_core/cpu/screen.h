/* Ruling out a feature's candidates in single precision, eight at a time.
 *
 * Let a and b be the children's hessians plus the L2 penalty, S = a + b, and D = g - G * a / S for
 * a left gradient g out of G. Without an L1 penalty, a candidate scores G^2 / S + D^2 * S / (a * b).
 * So it reaches a score only if D^2 >= c * a * b, where c = (score - G^2 / S) / S.
 *
 * Sums are cut to 31 bits for this. Each error is allowed for on the side of letting a candidate
 * through, so the same split wins as without the screen. */
#ifndef BONSAI_SCREEN_H
#define BONSAI_SCREEN_H

#include "cells.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

/* A tree's units in the screen. All zeros turn it off. */
typedef struct {
    int g_shift, h_shift;  /* the low bits that are dropped from a cell's words */
    double g_unit, h_unit; /* what that multiplies a sum by */
} Screen;

typedef enum { UNSCREENED, FALLS_SHORT, MAY_REACH } Verdict;

/* The bounds are those of the tree's scales. One-word cells have row counts for hessians. */
FORMULA Screen screen_for(Packing packing, int64_t g_bound, int64_t h_bound) {
    int g_shift = bit_length(g_bound >> 31), h_shift = bit_length(h_bound >> 31);
    Screen screen = {g_shift, h_shift + packing.count_bits, power_of_two(-g_shift),
                     power_of_two(-h_shift)};
    if (packing.words == 1) {
        screen.g_shift += packing.count_bits;
        screen.h_unit = 1.0 / (double)packing.row_hess;
    }
    if (packing.words > 2 || packing.count_bits > 29) screen.g_unit = 0.0;
    return screen;
}

#ifdef __AVX2__
typedef struct {
    __m256 g, h;
    __m256i n;
} EightCells;

#define PICK(a, b, lanes) \
    _mm256_castps_si256(_mm256_shuffle_ps(_mm256_castsi256_ps(a), _mm256_castsi256_ps(b), lanes))
#define EVEN_LANES 0x88
#define ODD_LANES 0xdd

/* The cells come in another order, which is the same for all three fields. */
FORMULA EightCells load_eight(const int64_t *cells, __m256i shifts, __m256i count_mask, int words) {
    __m256i whole[4], cut[4], g, h, n;
    for (int k = 0; k < 2 * words; k++) {
        whole[k] = _mm256_loadu_si256((const __m256i *)cells + k);
        cut[k] = _mm256_srlv_epi64(whole[k], shifts);
    }
    g = PICK(cut[0], cut[1], EVEN_LANES), n = PICK(whole[0], whole[1], EVEN_LANES);
    if (words == 2) {
        __m256i later = PICK(cut[2], cut[3], EVEN_LANES);
        h = PICK(g, later, ODD_LANES), g = PICK(g, later, EVEN_LANES);
        n = PICK(n, PICK(whole[2], whole[3], EVEN_LANES), ODD_LANES);
    }
    n = _mm256_and_si256(n, count_mask);
    EightCells eight = {_mm256_cvtepi32_ps(g), _mm256_cvtepi32_ps(words == 2 ? h : n), n};
    return eight;
}
#endif

/* What the candidates of one node share, if the same sums join each left child. */
typedef struct {
    float slope, d_start, slack;           /* D = g - (slope * h + d_start) */
    float a_start, b_start, least_product; /* a * b = (a_start + h) * (b_start - h) */
    int32_t n_start, n_end; /* both children have rows enough if n + n_start < n_end */
} Terms;

/* G and S, in the screen's units. */
FORMULA double whole_g(Sums total, const Screen *screen) { return total.g * screen->g_unit; }
FORMULA double whole_h(Sums total, const Rules *rules, const Screen *screen) {
    return ((double)total.h + 2.0 * rules->l2) * screen->h_unit;
}

FORMULA int can_screen(const Rules *rules, const Screen *screen, int words) {
#ifdef __AVX2__
    return words <= 2 && screen->g_unit != 0.0 && rules->l1 == 0.0;
#else
    return 0;
#endif
}

FORMULA int is_in_range(double all_h) { return all_h >= 1.0 && all_h <= 0x1p50; }

/* D is off by at most `error` and a part in 2^21, and (|D| + e)^2 is at most
 * D^2 (1 + t) + e^2 (1 + 1/t). With t = 2^-8, a part in 2^7 also covers all other rounding. */
FORMULA Terms terms_of(Sums extra, Sums total, const Rules *rules, const Screen *screen,
                       int words) {
    double all_g = whole_g(total, screen), all_h = whole_h(total, rules, screen);
    double mean = all_g * (1.0 / all_h), l2 = rules->l2;
    double dropped = words == 2; /* from a hessian, at most */
    double first_a = ((double)extra.h + l2) * screen->h_unit;
    double extra_g = (double)extra.g * screen->g_unit;
    double error = 2.0 + 2.0 * dropped * fabs(mean) + 0x1p-20 * (fabs(all_g) + fabs(extra_g));
    double least = ((double)rules->min_hess + l2) * screen->h_unit;
    Terms terms = {(float)mean,
                   (float)(mean * first_a - extra_g),
                   (float)(257.0 * error * error),
                   (float)first_a,
                   (float)(all_h * (1.0 - 0x1p-21) - first_a - dropped),
                   (float)(least * (all_h * (1.0 - 0x1p-40) - least)),
                   (int32_t)(uint32_t)(extra.n - rules->min_rows + INT32_MIN),
                   (int32_t)(total.n - 2 * rules->min_rows + 1 + INT32_MIN)};
    return terms;
}

#ifdef __AVX2__
typedef struct {
    __m256 square, product; /* D^2 at most, and a * b at least */
    __m256 has_rows;
} EightBounds;

FORMULA EightBounds bound_eight(const int64_t *cells, Terms terms, Screen screen, int count_bits,
                                int words) {
    int64_t g_shift = screen.g_shift, h_shift = words == 2 ? screen.h_shift : g_shift;
    __m256i shifts = _mm256_setr_epi64x(g_shift, h_shift, g_shift, h_shift);
    EightCells own = load_eight(cells, shifts, _mm256_set1_epi32((1 << count_bits) - 1), words);
    __m256 d = own.g - (terms.slope * own.h + terms.d_start);
    __m256i moved = _mm256_add_epi32(own.n, _mm256_set1_epi32(terms.n_start));
    EightBounds bounds = {
        d * d + terms.slack, (terms.a_start + own.h) * (terms.b_start - own.h),
        _mm256_castsi256_ps(_mm256_cmpgt_epi32(_mm256_set1_epi32(terms.n_end), moved))};
    return bounds;
}
#endif

/* Judge the first n cumulative cells of a node, with `extra` joining each left child. */
FORMULA Verdict screen_cells(const int64_t *cells, int n, Sums extra, Sums total, double score,
                             const Rules *rules, const Screen *screen, int count_bits, int words) {
#ifdef __AVX2__
    if (n < 8 || !can_screen(rules, screen, words)) return UNSCREENED;
    if (total.n < 2 * rules->min_rows) return FALLS_SHORT;
    double all_g = whole_g(total, screen), all_h = whole_h(total, rules, screen);
    if (!is_in_range(all_h)) return UNSCREENED;
    double share = 1.0 / all_h, unit = screen->g_unit * screen->g_unit / screen->h_unit;
    double c = (score * unit * (1.0 - 0x1p-40) - all_g * (all_g * share)) * share;
    if (!(c > 0.0 && c < 0x1p60)) return UNSCREENED;

    Terms terms = terms_of(extra, total, rules, screen, words);
    __m256 factor = _mm256_set1_ps((float)(c * (1.0 - 0x1p-7))), reached = _mm256_setzero_ps();
    __m256 least_product = _mm256_set1_ps(terms.least_product);
    const int64_t *at = cells + (n - 8) * words; /* the last eight first, as they may overlap */
    for (int64_t next = 0; next < n; at = cells + next * words, next += 8) {
        EightBounds own = bound_eight(at, terms, *screen, count_bits, words);
        if (words == 2) own.product = _mm256_max_ps(own.product, least_product);
        __m256 passes = _mm256_cmp_ps(own.square, factor * own.product, _CMP_GE_OQ);
        reached = _mm256_or_ps(reached, _mm256_and_ps(passes, own.has_rows));
    }
    return _mm256_movemask_ps(reached) ? MAY_REACH : FALLS_SHORT;
#else
    return UNSCREENED;
#endif
}

#endif
