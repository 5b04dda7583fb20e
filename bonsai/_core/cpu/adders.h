/* The innermost loop of building a histogram: adding rows' cells to the tables of a few columns.
 *
 * Each combination of constants is a function of its own, so that its pointers stay in registers. */
#ifndef BONSAI_ADDERS_H
#define BONSAI_ADDERS_H

#include "cells.h"

#define STRIP 8
#define TABLE_STRIDE (256 + 8) /* the padding spreads tables over the cache's sets */
#define ROWS_PER_REQUEST 4     /* are added between two requests for cache lines */

/* Where a column's next byte is: columns of their own, gathered ones, or those side by side. */
typedef enum { CONSECUTIVE, GATHERED, ADJACENT } Spacing;

/* Add n rows. Meanwhile request `lines`, `pace` of them for every ROWS_PER_REQUEST rows. */
typedef void (*Adder)(int64_t *tables, const uint8_t **columns, const int64_t *cells, int64_t n,
                      const char **lines, int64_t pace);

FORMULA const char **request_lines(const char **lines, int64_t pace) {
#pragma GCC unroll 4
    for (int j = 0; j < ROWS_PER_REQUEST; j++) {
        if (j < pace) __builtin_prefetch(lines[j], 0, 2);
    }
    return lines + pace;
}

/* Add two one-word cells at the two bins that start at `bins`. The loop is bound by its accesses to
 * memory, so both bins come in one load. */
FORMULA void add_two(int64_t *first_table, int64_t first, int64_t *second_table, int64_t second,
                     const uint8_t *bins) {
    uint16_t loaded;
    memcpy(&loaded, bins, sizeof loaded);
    uint64_t both = loaded;
    __asm__("" : "+r"(both)); /* or gcc does the arithmetic in 16 bits, and has to widen again */
    uint64_t low = both & 255, high = both >> 8;
    __asm__("" : "+r"(high));
    int little = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__;
    first_table[little ? low : high] += first;
    second_table[little ? high : low] += second;
}

FORMULA void add_row(int64_t *tables, const uint8_t **columns, const int64_t *cells, int64_t i,
                     int width, Spacing spacing, int words) {
    int64_t cell[4], at = spacing == CONSECUTIVE ? i : i * STRIP;
    copy_cell(cell, cells + i * words, words);
    if (spacing == ADJACENT && words == 1 && width > 1) {
        for (int k = 0; k < width; k += 2) {
            add_two(tables + k * TABLE_STRIDE, *cell, tables + (k + 1) * TABLE_STRIDE, *cell,
                    columns[0] + at + k);
        }
        return;
    }
    for (int k = 0; k < width; k++) {
        int64_t bin = spacing == ADJACENT ? columns[0][at + k] : columns[k][at];
        add_cell(tables + k * TABLE_STRIDE * words + bin * words, cell, words);
    }
}

FORMULA void add_rows(int64_t *tables, const uint8_t **sources, const int64_t *cells, int64_t n,
                      const char **lines, int64_t pace, int width, Spacing spacing, int words) {
    const uint8_t *columns[STRIP];
    int64_t i = 0;
    for (int k = 0; k < width; k++) columns[k] = sources[k];
    for (; spacing == CONSECUTIVE && words == 1 && i + 2 <= n; i += 2) {
        int64_t first = cells[i], second = cells[i + 1];
        for (int k = 0; k < width; k++) {
            int64_t *table = tables + k * TABLE_STRIDE;
            add_two(table, first, table, second, columns[k] + i);
        }
    }
    for (; spacing != CONSECUTIVE && i + ROWS_PER_REQUEST <= n; i += ROWS_PER_REQUEST) {
        lines = request_lines(lines, pace);
#pragma GCC unroll 4
        for (int j = 0; j < ROWS_PER_REQUEST; j++) {
            add_row(tables, columns, cells, i + j, width, spacing, words);
        }
    }
    for (; i < n; i++) add_row(tables, columns, cells, i, width, spacing, words);
}

#define ADDER(width, spacing, words)                                                       \
    static void add_##width##spacing##words(int64_t *tables, const uint8_t **columns,      \
                                            const int64_t *cells, int64_t n,               \
                                            const char **lines, int64_t pace) {            \
        add_rows(tables, columns, cells, n, lines, pace, width, spacing, words);           \
    }
#define LIST_ADDER(width, spacing, words) [width][spacing][words] = add_##width##spacing##words,
#define EACH_WIDTH(make, spacing, words) \
    make(1, spacing, words) make(2, spacing, words) make(4, spacing, words)
#define EACH_CELL(make, spacing)                           \
    make(8, spacing, 1) EACH_WIDTH(make, spacing, 1)       \
    EACH_WIDTH(make, spacing, 2) EACH_WIDTH(make, spacing, 4)
#define EACH_ADDER(make) \
    EACH_CELL(make, CONSECUTIVE) EACH_CELL(make, GATHERED) EACH_CELL(make, ADJACENT)

EACH_ADDER(ADDER)

/* The most columns, up to `width`, that one adder takes: their tables fill half the first cache. */
FORMULA int adder_width(int width, int words) {
    return width == 8 && words == 1 ? 8 : width >= 4 ? 4 : width >= 2 ? 2 : 1;
}

FORMULA Adder adder_for(int width, Spacing spacing, int words) {
    static const Adder ADDERS[STRIP + 1][3][5] = {EACH_ADDER(LIST_ADDER)};
    return ADDERS[width][spacing][words];
}

/* Two-byte columns have larger tables, so one or two are added at once. A column's bins are `step`
 * bytes apart, and its table is `stride` cells after the last. */
FORMULA void add_wide_row(int64_t **tables, const uint8_t **columns, int64_t step,
                          const int64_t *cells, int64_t i, int width, int words) {
    int64_t cell[4];
    copy_cell(cell, cells + i * words, words);
    for (int k = 0; k < width; k++) {
        uint16_t bin;
        memcpy(&bin, columns[k] + i * step, sizeof bin);
        add_cell(tables[k] + (int64_t)bin * words, cell, words);
    }
}

FORMULA void add_wide_rows(int64_t *first_table, int64_t stride, const uint8_t **sources,
                           int64_t step, const int64_t *cells, int64_t n, const char **lines,
                           int64_t pace, int width, int words) {
    const uint8_t *columns[2] = {sources[0], sources[width - 1]};
    int64_t *tables[2] = {first_table, first_table + (width - 1) * stride * words}, i = 0;
    for (; i + ROWS_PER_REQUEST <= n; i += ROWS_PER_REQUEST) {
        lines = request_lines(lines, pace);
#pragma GCC unroll 4
        for (int j = 0; j < ROWS_PER_REQUEST; j++) {
            add_wide_row(tables, columns, step, cells, i + j, width, words);
        }
    }
    for (; i < n; i++) add_wide_row(tables, columns, step, cells, i, width, words);
}

FORMULA int wide_adder_width(int width, int words) { return width >= 2 && words < 4 ? 2 : 1; }

static __attribute__((noinline)) void add_wide(int64_t *tables, int64_t stride,
                                               const uint8_t **columns, int is_gathered,
                                               const int64_t *cells, int64_t n, const char **lines,
                                               int64_t pace, int width, int words) {
#define ADD_WIDE(step, own_width, own_words)                                          \
    if (width == own_width && words == own_words && is_gathered == (step == STRIP)) { \
        add_wide_rows(tables, stride, columns, step, cells, n, lines, pace, own_width, own_words); \
    }
#define EACH_STEP(width, words) ADD_WIDE(2, width, words) ADD_WIDE(STRIP, width, words)
    EACH_STEP(1, 1) EACH_STEP(2, 1) EACH_STEP(1, 2) EACH_STEP(2, 2) EACH_STEP(1, 4)
#undef EACH_STEP
#undef ADD_WIDE
}

#endif
