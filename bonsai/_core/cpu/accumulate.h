/* From a table of cells to their running sums. */
#ifndef BONSAI_ACCUMULATE_H
#define BONSAI_ACCUMULATE_H

#include "cells.h"

/* Write the running sums of n cells. With `subtracts`, also write to `sibling` what they leave of
 * those in `parent`, which may be the same place. The next feature's sums follow these, and so do
 * its parent's: both are requested meanwhile. */
FORMULA void accumulate(const int64_t *restrict table, int64_t n, int64_t *sums,
                        const int64_t *parent, int64_t *sibling, int subtracts, int words) {
    int64_t running[4] = {0}, size = n * words, i = 0;
#ifdef __AVX2__
    /* A word's sum is the one four places earlier plus the cells between, so the lanes need no
     * exchange. */
    if (words <= 2 && size >= 12) {
        for (; i < 4; i++) {
            running[i] = sums[i] = table[i] + (i >= words ? running[i - words] : 0);
            if (subtracts) sibling[i] = parent[i] - running[i];
        }
        FourWords four = {running[0], running[1], running[2], running[3]};
        for (; i + 8 <= size; i += 8) {
            prefetch(sums + size + i);
            if (subtracts) prefetch(parent + size + i);
            for (int64_t k = i; k < i + 8; k += 4) {
                const int64_t *at = table + k;
                FourWords step = *(const FourWords *)at + *(const FourWords *)(at - 2);
                if (words == 1) step += *(const FourWords *)(at - 1) + *(const FourWords *)(at - 3);
                *(FourWords *)(sums + k) = four += step;
                if (!subtracts) continue;
                *(FourWords *)(sibling + k) = *(const FourWords *)(parent + k) - four;
            }
        }
        running[0] = four[4 - words], running[1] = four[3];
    }
#endif
    for (; i < size; i += words) {
        add_cell(running, table + i, words);
        copy_cell(sums + i, running, words);
        for (int k = 0; subtracts && k < words; k++) sibling[i + k] = parent[i + k] - running[k];
    }
}

#endif
