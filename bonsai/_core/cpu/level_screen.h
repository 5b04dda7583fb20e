/* A ceiling on the gain of a feature's best candidate for an oblivious level, in single precision.
 *
 * In the terms of screen.h, a node adds K + D^2 * S / (a * b) to a candidate, or else nothing. K is
 * G^2 / S less the node's own score. Each node's term is raised past its errors, and to zero, so
 * their sum has no cancellation and only a relative error. */
#ifndef BONSAI_LEVEL_SCREEN_H
#define BONSAI_LEVEL_SCREEN_H

#include "screen.h"

#define SCREEN_CELLS 8 /* are read at once, also past the end of a feature */

typedef struct {
    const int64_t *histogram;
    Sums total;
    Terms terms; /* with nothing joining the left child */
    float whole, constant; /* S and K, at most */
} LevelNode;

/* Return 0 if the node's sums are outside what the screen can bound. */
FORMULA int describe_level_node(LevelNode *node, const int64_t *histogram, Sums total,
                                const Rules *rules, const Screen *screen, int words) {
    double all_g = whole_g(total, screen), all_h = whole_h(total, rules, screen);
    if (!is_in_range(all_h)) return 0;
    double own = node_score(total, rules) * (screen->g_unit * screen->g_unit / screen->h_unit);
    double constant = all_g * all_g / all_h - own;
    Sums nothing = {0, 0, 0};
    node->histogram = histogram, node->total = total;
    node->terms = terms_of(nothing, total, rules, screen, words);
    node->whole = (float)(all_h * (1.0 + 0x1p-7 + 0x1p-9)); /* the reciprocal is off by 2^-11 */
    node->constant = (float)(constant + 0x1p-20 * fabs(constant) + 0x1p-40 * own);
    return 1;
}

/* Add a node's terms to the first n candidates' `ceilings`, in the order of `load_eight`. */
FORMULA void add_ceilings(const int64_t *cells, int n, Terms terms, const LevelNode *node,
                          Screen screen, int count_bits, float *ceilings, int words) {
#ifdef __AVX2__
    float whole = node->whole, constant = node->constant;
    __m256 least = _mm256_set1_ps(terms.least_product > 0.0f ? terms.least_product : 0.0f);
    for (int64_t i = 0; i < n; i += SCREEN_CELLS) {
        EightBounds own = bound_eight(cells + i * words, terms, screen, count_bits, words);
        __m256 gain = own.square * _mm256_rcp_ps(_mm256_max_ps(own.product, least));
        gain = _mm256_max_ps(gain * whole + constant, _mm256_setzero_ps());
        gain = _mm256_and_ps(gain, own.has_rows);
        _mm256_storeu_ps(ceilings + i, _mm256_loadu_ps(ceilings + i) + gain);
    }
#endif
}

/* Return the highest of the first n candidates' `ceilings`, in the tree's units. The margin covers
 * the rounding of a sum over 2^13 nodes. */
FORMULA double highest_ceiling(const float *ceilings, int n, const Screen *screen, int words) {
    static const uint8_t PLACES[2][SCREEN_CELLS] = {{0, 1, 4, 5, 2, 3, 6, 7},
                                                    {0, 4, 1, 5, 2, 6, 3, 7}};
    int32_t top = 0, bits; /* floats of one sign order as integers */
    int whole = n / SCREEN_CELLS * SCREEN_CELLS;
    for (int i = 0; i < whole; i++) {
        memcpy(&bits, ceilings + i, sizeof bits);
        top = bits > top ? bits : top;
    }
    for (int i = whole; i < n; i++) {
        memcpy(&bits, ceilings + whole + PLACES[words - 1][i - whole], sizeof bits);
        top = bits > top ? bits : top;
    }
    float highest;
    memcpy(&highest, &top, sizeof highest);
    return highest * (1.0 + 0x1p-10) * (screen->h_unit / (screen->g_unit * screen->g_unit));
}

#endif
