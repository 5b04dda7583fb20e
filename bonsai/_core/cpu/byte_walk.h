/* Taking a block of rows down a tree in vectors of one byte a row, with no gather and no branch.
 *
 * A row's byte in a column is the number of the column's thresholds that it exceeds, or its
 * category code, less 128 so that it compares as a signed number. */
#ifndef BONSAI_BYTE_WALK_H
#define BONSAI_BYTE_WALK_H

#include "arithmetic.h"

#if defined(__AVX512BW__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#ifdef __AVX2__
#include <immintrin.h>
#endif

#define WALK_ROWS 256
#define LIVE_VECTORS (WALK_ROWS / VECTOR_BYTES < 8 ? WALK_ROWS / VECTOR_BYTES : 8)

typedef int8_t Bytes __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));
typedef uint8_t Indices __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t Words __attribute__((vector_size(VECTOR_BYTES)));

/* A dense tree's splits come in depth-first order and its leaves are numbered left to right. */
typedef struct {
    const uint8_t *right_codes; /* for a set, a bit for each byte that goes right; else NULL */
    int32_t column;
    uint32_t last_left, first_leaf, left_leaves; /* each is one byte, four times */
} ByteSplit;

/* Four bytes load into every lane in one instruction, where one byte takes three. */
FORMULA uint32_t four_times(uint8_t byte) { return byte * 0x01010101u; }
FORMULA Indices spread(uint32_t four) { return (Indices)((Words){0} + four); }

/* `bits[byte % 16 + 16 * (byte / 128)]` holds the byte's flag in bit `byte / 16 % 8`. */
FORMULA Bytes in_set(const uint8_t *bits, Bytes bytes) {
#if defined(__AVX2__)
#if VECTOR_BYTES == 64
#define SHUFFLE(table, index) \
    (Indices) _mm512_shuffle_epi8(_mm512_broadcast_i32x4(table), (__m512i)(index))
#else
#define SHUFFLE(table, index) \
    (Indices) _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(table), (__m256i)(index))
#endif
    /* A shuffle gives 0 where its index has the top bit set. */
    Indices index = (Indices)bytes & 0x8f;
    Indices line = SHUFFLE(_mm_loadu_si128((const __m128i *)bits), index) |
                   SHUFFLE(_mm_loadu_si128((const __m128i *)bits + 1), index ^ 0x80);
    Indices bit = SHUFFLE(_mm_set1_epi64x(INT64_C(0x8040201008040201)), (Indices)bytes >> 4);
    return (Bytes)((line & bit) == bit);
#else
    Bytes found;
    for (int i = 0; i < VECTOR_BYTES; i++) {
        uint8_t byte = bytes[i];
        found[i] = -(bits[byte % 16 + 16 * (byte / 128)] >> (byte / 16 % 8) & 1);
    }
    return found;
#endif
}

FORMULA void add_to_set(uint8_t *bits, uint8_t byte) {
    bits[byte % 16 + 16 * (byte / 128)] |= 1 << (byte / 16 % 8);
}

FORMULA void follow_split(const ByteSplit *split, const Bytes *column, Indices *leaf,
                          int oblivious, int is_set) {
    /* Keeps the compiler from starting on both kinds at once, which runs out of registers. */
    if (is_set) __asm__ volatile("" : "+r"(split), "+r"(column));
    Indices first_leaf = spread(split->first_leaf), left_leaves = spread(split->left_leaves);
    Bytes last_left = (Bytes)spread(split->last_left);
#pragma GCC unroll 8
    for (int v = 0; v < LIVE_VECTORS; v++) {
        Bytes right = (Bytes)(column[v] > last_left);
        if (is_set) right = in_set(split->right_codes, column[v]);
        if (oblivious) {
            leaf[v] = leaf[v] + leaf[v] - (Indices)right;
        } else {
            /* A row holds the first leaf that it may yet reach, so it is here if that is ours. */
            Indices moves = (Indices)right & (Indices)(leaf[v] == first_leaf);
            leaf[v] += moves & left_leaves;
        }
    }
}

/* An integer that orders as the number does. NaN is below all others. */
FORMULA uint64_t order_key(double value) {
    int64_t bits = bits_of(value + 0.0);
    return value == value ? (uint64_t)(bits ^ (bits >> 63 | INT64_MIN)) : 0;
}

/* Count the keys of a search tree that each of eight keys exceeds. Node k's children are 2k and
 * 2k + 1, so a step is a compare and an add with carry. */
FORMULA void count_exceeded(const uint64_t *tree, int depth, const uint64_t *keys, int8_t *bytes) {
    uint64_t node[8] = {1, 1, 1, 1, 1, 1, 1, 1};
    for (int level = 0; level < depth; level++) {
#pragma GCC unroll 8
        for (int i = 0; i < 8; i++) {
#ifdef __x86_64__
            uint64_t pivot = tree[node[i]];
            __asm__("cmp %2, %1; adc %0, %0" : "+r"(node[i]) : "r"(pivot), "m"(keys[i]) : "cc");
#else
            node[i] = 2 * node[i] + (tree[node[i]] < keys[i]);
#endif
        }
    }
#pragma GCC unroll 8
    for (int i = 0; i < 8; i++) { /* volatile: packing them into one store is slower */
        ((volatile int8_t *)bytes)[i] = (int8_t)(node[i] - (1u << depth) - 128);
    }
}

/* `block` holds WALK_ROWS bytes of each column. */
FORMULA void walk_splits(const ByteSplit *splits, int n_splits, const int8_t *block,
                         uint8_t *leaves, int oblivious) {
    for (int start = 0; start < WALK_ROWS; start += LIVE_VECTORS * VECTOR_BYTES) {
        Indices leaf[LIVE_VECTORS] = {0};
        for (const ByteSplit *split = splits; split < splits + n_splits; split++) {
            const Bytes *column = (const Bytes *)(block + (int64_t)split->column * WALK_ROWS + start);
            if (split->right_codes) {
                follow_split(split, column, leaf, oblivious, 1);
            } else {
                follow_split(split, column, leaf, oblivious, 0);
            }
        }
#pragma GCC unroll 8
        for (int v = 0; v < LIVE_VECTORS; v++) ((Bytes *)(leaves + start))[v] = (Bytes)leaf[v];
    }
}

#endif
