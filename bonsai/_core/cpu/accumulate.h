/* From a table of cells to their running sums. */
#ifndef BONSAI_ACCUMULATE_H
#define BONSAI_ACCUMULATE_H

#include "cells.h"

/* Write the running sums of n cells. The next feature's sums follow these, and so do its parent's
 * after `parent`: both are requested meanwhile. */
FORMULA void accumulate(const int64_t *restrict table, int64_t n, int64_t *sums,
                        const int64_t *parent, int words) {
    int64_t running[4] = {0}, size = n * words, i = 0;
#ifdef __AVX2__
    /* A sum is the one four places earlier plus four cells, so the lanes need no exchange. */
    if (words == 1 && n >= 4) {
        for (; i < 4; i++) running[i] = sums[i] = table[i] + (i ? running[i - 1] : 0);
        FourWords four = {running[0], running[1], running[2], running[3]};
        for (; i + 8 <= n; i += 8) {
            prefetch(sums + size + i), prefetch(parent + size + i);
            for (int half = 0; half < 8; half += 4) {
                const int64_t *at = table + i + half;
                four += (*(const FourWords *)at + *(const FourWords *)(at - 1)) +
                        (*(const FourWords *)(at - 2) + *(const FourWords *)(at - 3));
                *(FourWords *)(sums + i + half) = four;
            }
        }
        running[0] = four[3];
    }
#endif
    for (; i + 8 <= size; i += 8) {
        prefetch(sums + size + i), prefetch(parent + size + i);
        for (int k = 0; k < 8; k += words) {
            add_cell(running, table + i + k, words);
            copy_cell(sums + i + k, running, words);
        }
    }
    for (; i < size; i += words) {
        add_cell(running, table + i, words);
        copy_cell(sums + i, running, words);
    }
}

#endif
