/* How gradients and hessians become integers. This rule decides every model's bytes. */
#ifndef BONSAI_FIXED_POINT_H
#define BONSAI_FIXED_POINT_H

#include "arithmetic.h"

/* The scale is chosen from an exponent histogram, `exponents`, which counts rows by the biased
 * exponent of their value. It is a sum of integers, so it does not depend on how rows are shared
 * out. Its last bucket holds infinities and NaN. */
#define N_EXPONENTS 2048

/* Every sum over rows stays under 2^51, where a double holds it exactly. */
#define SUM_BITS 51

typedef struct {
    int shift;     /* a value is stored as round(value * 2^shift) */
    int64_t bound; /* above the sum of the stored magnitudes */
} Scale;

/* The sum of 2^exponent over all rows but the `skip` largest, as a multiple of 2^*top. No finite
 * bucket above `high` holds rows. */
FORMULA double sum_of_powers(const int64_t *exponents, int high, int64_t skip, int *top) {
    for (; high > 0 && exponents[high] <= skip; high--) skip -= exponents[high];
    *top = high - 1023;
    if (high == 0) return 0.0;
    double sum = 0.0;
    for (int e = high > 100 ? high - 100 : 1; e < high; e++) {
        sum = 0.5 * (sum + (double)exponents[e]);
    }
    return sum + (double)(exponents[high] - skip);
}

FORMULA int64_t rows_counted(const int64_t *exponents) {
    int64_t rows = 0;
    for (int e = 0; e < N_EXPONENTS; e++) rows += exponents[e];
    return rows;
}

/* Give the mean row 14 bits, more on small data, as far as a total of `sum_bits` allows. The
 * largest rows are left out of the mean, so that a few outliers cannot round the rest to zero. */
FORMULA Scale choose_scale(const int64_t *exponents, int64_t rows, int highest, int sum_bits) {
    int64_t outliers = 64 + rows / 1024 < rows / 4 ? 64 + rows / 1024 : rows / 4;
    int top, trimmed_top;
    double all = sum_of_powers(exponents, highest, 0, &top);
    double trimmed = sum_of_powers(exponents, highest, outliers, &trimmed_top);
    Scale scale = {0, rows + 1};
    if (all == 0.0) return scale;
    if (trimmed == 0.0) trimmed = all, trimmed_top = top;

    int mean_bits = 30 - bit_length(rows) > 14 ? 30 - bit_length(rows) : 14;
    int mean_exponent = biased_exponent(trimmed / (double)rows) - 1023 + trimmed_top;
    /* The magnitudes add up to less than 2^total_exponent. One more bit is kept for rounding. */
    int total_exponent = biased_exponent(all) - 1023 + top + 2;
    int wanted = mean_bits - 1 - mean_exponent, room = sum_bits - 1 - total_exponent;
    scale.shift = (int)clamp(wanted < room ? wanted : room, -1020, 1020);
    if (top + scale.shift > -100) {
        scale.bound += (int64_t)(all * power_of_two(top + scale.shift + 1));
    }
    return scale;
}

FORMULA Scale gradient_scale(const int64_t *exponents, int64_t rows, int highest) {
    return choose_scale(exponents, rows, highest, SUM_BITS);
}

/* A lower ceiling lets a sum of hessians and a row count share 64 bits on all but huge data. */
FORMULA Scale hessian_scale(const int64_t *exponents, int64_t rows, int highest) {
    int row_bits = bit_length(rows);
    int sum_bits = 63 - row_bits > row_bits + 18 ? 63 - row_bits : row_bits + 18;
    return choose_scale(exponents, rows, highest, sum_bits < SUM_BITS ? sum_bits : SUM_BITS);
}

/* `unit` is 2^shift. */
FORMULA int64_t round_gradient(double g, double unit) { return to_integer(g * unit); }

FORMULA int64_t round_hessian(double h, double unit) {
    double scaled = h * unit;
    return to_integer(h > 0.0 && scaled < 1.0 ? 1.0 : scaled);
}

/* An exact sum adds the two halves of mantissas as integers, apart for each exponent. A term that
 * is not finite counts 1 at the last exponent. */
#define LIMB_BITS 26

typedef struct {
    int exponent;
    int64_t low, high;
} Limbs;

FORMULA Limbs limbs_of(double value, int64_t copies) {
    int exponent = biased_exponent(value);
    int64_t bits = bits_of(value);
    int64_t mantissa = (bits & ((INT64_C(1) << 52) - 1)) | (int64_t)(exponent > 0) << 52;
    copies *= 1 | bits >> 63;
    if (exponent == N_EXPONENTS - 1) mantissa = copies = 1;
    Limbs limbs = {exponent, copies * (mantissa & ((1 << LIMB_BITS) - 1)),
                   copies * (mantissa >> LIMB_BITS)};
    return limbs;
}

#endif
