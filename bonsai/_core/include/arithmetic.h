/* Arithmetic that gives the same bits under every compiler and on every device.
 *
 * Only +, -, * and / on doubles appear here, and the build forbids fusing them. The exp and log
 * of libm, numpy and CUDA differ in their last bits, so training never calls them. */
#ifndef BONSAI_ARITHMETIC_H
#define BONSAI_ARITHMETIC_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define FORMULA static __host__ __device__ __forceinline__
#else
#define FORMULA static inline __attribute__((always_inline))
#endif

/* Adding 1.5 * 2^52 leaves a number's nearest integer in the low bits of the mantissa. Unlike a
 * cast, that vectorises on every instruction set. */
#define ROUNDER 0x1.8p52
#define ROUNDER_BITS INT64_C(0x4338000000000000)

#define LN2_HIGH 0x1.62e42fee00000p-1
#define LN2_LOW 0x1.a39ef35793c76p-33

FORMULA int64_t bits_of(double x) {
    int64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

FORMULA double from_bits(int64_t bits) {
    double x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* Both need a magnitude of at most 2^51. Halves round to even. */
FORMULA int64_t to_integer(double x) { return bits_of(x + ROUNDER) - ROUNDER_BITS; }
FORMULA double to_double(int64_t x) { return from_bits(x + ROUNDER_BITS) - ROUNDER; }

FORMULA int biased_exponent(double x) { return (int)((uint64_t)bits_of(x) >> 52) & 2047; }
FORMULA double power_of_two(int64_t k) { return from_bits((k + 1023) << 52); }

FORMULA double clamp(double x, double lower, double upper) {
    x = x < lower ? lower : x;
    return x > upper ? upper : x;
}

FORMULA int bit_length(int64_t x) {
    int bits = 0;
    for (; x > 0; x >>= 1) bits++;
    return bits;
}

#define EXP_LIMIT 708.0

/* Write exp(x) as exp(r) * *power, and return r. |x| is at most EXP_LIMIT. */
FORMULA double split_for_exp(double x, double *power) {
    int64_t k = to_integer(x * 0x1.71547652b82fep0);
    *power = power_of_two(k);
    return (x - to_double(k) * LN2_HIGH) - to_double(k) * LN2_LOW;
}

FORMULA double exp_of_parts(double power, double r) {
    double r2 = r * r, r4 = r2 * r2;
    double low = (1.0 / 2 + r * (1.0 / 6)) + r2 * (1.0 / 24 + r * (1.0 / 120));
    double middle = (1.0 / 720 + r * (1.0 / 5040)) + r2 * (1.0 / 40320 + r * (1.0 / 362880));
    double high = (1.0 / 3628800 + r * (1.0 / 39916800)) +
                  r2 * (1.0 / 479001600 + r * (1.0 / 6227020800));
    return (1.0 + (r + r2 * (low + r4 * (middle + r4 * high)))) * power;
}

/* Within 2 ulp. The argument is clamped to +-708, so the result is never 0 or infinite. */
FORMULA double portable_exp(double x) {
    double power, r = split_for_exp(clamp(x, -EXP_LIMIT, EXP_LIMIT), &power);
    return exp_of_parts(power, r);
}

/* log((1 + s) / (1 - s)) for |s| <= 0.172. */
FORMULA double log_of_ratio(double s) {
    double z = s * s, series = 0.0;
    for (int odd = 23; odd >= 3; odd -= 2) series = z * (1.0 / odd + series);
    return 2.0 * s + 2.0 * s * series;
}

/* Write a finite x > 0 as m * 2^exponent, with m from sqrt(1/2) to sqrt(2). */
FORMULA double split_for_log(double x, double *exponent) {
    int tiny = x < 0x1p-1000;
    int64_t bits = bits_of(tiny ? x * 0x1p100 : x);
    /* Biased so that the shift need not be signed, which AVX2 cannot do. */
    uint64_t biased = ((uint64_t)(bits - bits_of(0x1.6a09e667f3bcdp-1)) + (UINT64_C(1) << 62)) >> 52;
    int64_t k = (int64_t)biased - 1024;
    *exponent = to_double(k) - (tiny ? 100.0 : 0.0);
    return from_bits(bits - k * (INT64_C(1) << 52));
}

/* log(2^exponent * (1 + s) / (1 - s)). */
FORMULA double log_of_parts(double exponent, double s) {
    return exponent * LN2_HIGH + (log_of_ratio(s) + exponent * LN2_LOW);
}

/* For finite x > 0. */
FORMULA double portable_log(double x) {
    double exponent, m = split_for_log(x, &exponent);
    return log_of_parts(exponent, (m - 1.0) / (m + 1.0));
}

/* Return the s for which `log_of_parts` is log(1 + x), for x >= 0. Both ranges share one division
 * and one series, for vector code. */
FORMULA double split_for_log1p(double x, double *exponent) {
    double m = split_for_log(1.0 + x, exponent);
    int small = x < 0.4;
    *exponent = small ? 0.0 : *exponent;
    return (small ? x : m - 1.0) / (small ? 2.0 + x : m + 1.0);
}

/* Every random draw is this hash of a key and an index; nested calls derive keys. */
FORMULA uint64_t random_hash(uint64_t key, uint64_t index) {
    uint64_t z = key + (index + 1) * UINT64_C(0x9E3779B97F4A7C15);
    z = (z ^ (z >> 30)) * UINT64_C(0xBF58476D1CE4E5B9);
    z = (z ^ (z >> 27)) * UINT64_C(0x94D049BB133111EB);
    return z ^ (z >> 31);
}

/* Uniform on [0, 1). */
FORMULA double random_uniform(uint64_t key, uint64_t index) {
    return from_bits((int64_t)(random_hash(key, index) >> 12) | bits_of(1.0)) - 1.0;
}

#endif
