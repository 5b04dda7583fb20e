/* The innermost loop of a fill: adding rows' cells to the tables of a few columns.
 *
 * Each combination of constants is a function of its own, so that its pointers stay in registers. */
#ifndef BONSAI_ADDERS_H
#define BONSAI_ADDERS_H

#include "cells.h"

#define STRIP 8
#define TABLE_STRIDE (256 + 8) /* the padding spreads tables over the cache's sets */
#define ROWS_PER_LINE 4        /* are added between two requests for a line */

/* Where a column's next byte is: columns of their own, gathered ones, or those side by side. */
typedef enum { CONSECUTIVE, GATHERED, ADJACENT } Spacing;

/* Add n rows. Meanwhile request the first n / ROWS_PER_LINE `lines`, unless that is NULL. */
typedef void (*Adder)(int64_t *tables, const uint8_t **columns, const int64_t *cells, int64_t n,
                      const char **lines);

FORMULA void add_row(int64_t *tables, const uint8_t **columns, const int64_t *cells, int64_t i,
                     int width, Spacing spacing, int words) {
    int64_t cell[4], at = spacing == CONSECUTIVE ? i : i * STRIP;
    copy_cell(cell, cells + i * words, words);
    for (int k = 0; k < width; k++) {
        int64_t bin = spacing == ADJACENT ? columns[0][at + k] : columns[k][at];
        add_cell(tables + k * TABLE_STRIDE * words + bin * words, cell, words);
    }
}

FORMULA void add_rows(int64_t *tables, const uint8_t **sources, const int64_t *cells, int64_t n,
                      const char **lines, int width, Spacing spacing, int words) {
    const uint8_t *columns[STRIP];
    int64_t i = 0;
    for (int k = 0; k < width; k++) columns[k] = sources[k];
    for (; spacing != CONSECUTIVE && lines && i + ROWS_PER_LINE <= n; i += ROWS_PER_LINE) {
        __builtin_prefetch(lines[(uint64_t)i / ROWS_PER_LINE], 0, 2);
#pragma GCC unroll 4
        for (int j = 0; j < ROWS_PER_LINE; j++) {
            add_row(tables, columns, cells, i + j, width, spacing, words);
        }
    }
    for (; i < n; i++) add_row(tables, columns, cells, i, width, spacing, words);
}

#define ADDER(width, spacing, words)                                                       \
    static void add_##width##spacing##words(int64_t *tables, const uint8_t **columns,      \
                                            const int64_t *cells, int64_t n,               \
                                            const char **lines) {                          \
        add_rows(tables, columns, cells, n, lines, width, spacing, words);                 \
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
