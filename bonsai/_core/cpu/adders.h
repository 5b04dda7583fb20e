/* The innermost loop of a fill: adding rows' cells to the tables of a few columns.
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
#pragma GCC unroll 4
        for (int j = 0; j < ROWS_PER_REQUEST; j++) {
            if (j < pace) __builtin_prefetch(lines[j], 0, 2);
        }
        lines += pace;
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

#endif
