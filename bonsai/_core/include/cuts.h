/* Where sorted values are cut into bins, and which bin a value falls in. */
#ifndef BONSAI_CUTS_H
#define BONSAI_CUTS_H

#include <float.h>

#include "splits.h"

/* The first edge that a value goes left of. A missing value gets the last edge, which is NaN. */
FORMULA int bin_of(double value, const double *edges, int n_edges) {
    int low = 0;
    while (n_edges > 1) {
        int half = n_edges / 2;
        if (!value_goes_left(value, edges[low + half - 1], 0)) low += half;
        n_edges -= half;
    }
    return low;
}

/* A cut with low <= cut < high; finite values stay on the finite side. */
FORMULA double cut_between(double low, double high) {
    double middle = high == INFINITY ? DBL_MAX : 0.5 * low + 0.5 * high;
    return (low <= middle && middle < high ? middle : low) + 0.0;
}

/* Below, a feature has n distinct values, and ends[i] is the weight of values 0 to i. */
FORMULA int64_t weight_before(const int64_t *ends, int64_t i) { return i ? ends[i - 1] : 0; }

/* The first value from i on that weighs at least `heavy`, or n. Such a value cannot lie between
 * two probes that are `heavy` apart. */
FORMULA int64_t next_heavy(const int64_t *ends, int64_t i, int64_t n, int64_t heavy) {
    for (; i < n; i++) {
        int64_t probe = weight_before(ends, i) + heavy;
        for (int64_t size = heavy < n - i ? heavy : n - i; size > 1; size -= size / 2) {
            i += ends[i + size / 2 - 1] < probe ? size / 2 : 0;
        }
        if (ends[i] - weight_before(ends, i) >= heavy) break;
    }
    return i;
}

/* The value, from `first` to `end` - 1, that brings a bin nearest to its share of `light`. It is
 * an earlier one if too few values would be left for the other bins. */
FORMULA int64_t last_of_bin(const int64_t *ends, int64_t first, int64_t end, int64_t n,
                            int64_t light, int64_t bins_left) {
    int64_t base = weight_before(ends, first);
    for (int64_t size = end - first; size > 1; size -= size / 2) {
        int64_t i = first + size / 2 - 1;
        double doubled = (double)(ends[i] + ends[i + 1] - 2 * base);
        int is_full = (doubled * bins_left >= (double)(2 * light)) | (n - 1 - i < bins_left);
        first += is_full ? 0 : size / 2;
    }
    return first;
}

/* The bins that a feature of a wide table gets. If one value has over three quarters of the weight,
 * as the zero of a rare word does, cutting the rest finely would fit noise and slow every scan. It
 * gets a bin for each 1/256 of the weight, or 8 and one for each 32 values if that is more. */
FORMULA int64_t thinned_bins(const int64_t *ends, int64_t n, int64_t n_bins) {
    int64_t total = ends[n - 1], middle = 0;
    for (int64_t size = n; size > 1; size -= size / 2) {
        middle += 2 * ends[middle + size / 2 - 1] < total ? size / 2 : 0;
    }
    double others = (double)(total - ends[middle] + weight_before(ends, middle)) / (double)total;
    int64_t by_share = (int64_t)(others * 256), by_count = 8 + n / 32;
    int64_t most = by_share > by_count ? by_share : by_count;
    return others < 0.25 && most < n_bins ? most : n_bins;
}

/* Divide the values into at most `n_bins` bins of about equal weight. A value that weighs a whole
 * bin gets one to itself, and the others share the bins left.
 *
 * Write the last value of each bin but the last to `lasts`, and return their number. */
FORMULA int64_t place_cuts(const int64_t *ends, int64_t n, int64_t n_bins, int64_t *lasts) {
    int64_t n_cuts = 0;
    if (n <= n_bins) {
        for (; n_cuts < n - 1; n_cuts++) lasts[n_cuts] = n_cuts;
        return n_cuts;
    }
    int64_t light = ends[n - 1], heavy = 0, bins_left = 0, n_heavy = 0;
    while (bins_left != n_bins - n_heavy) {
        bins_left = n_bins - n_heavy;
        heavy = (light + bins_left - 1) / bins_left;
        n_heavy = 0, light = ends[n - 1];
        for (int64_t i = 0; (i = next_heavy(ends, i, n, heavy)) < n; i++) {
            n_heavy++, light -= ends[i] - weight_before(ends, i);
        }
    }
    int64_t next = n_heavy ? -1 : n;
    for (int64_t first = 0; first < n - 1 && n_cuts < n_bins - 1;) {
        if (next < first) next = next_heavy(ends, first, n, heavy);
        int64_t last = first;
        if (first < next) {
            last = bins_left > 1 ? last_of_bin(ends, first, next, n, light, bins_left) : next - 1;
            light -= ends[last] - weight_before(ends, first);
            /* The last shared bin is kept for the last light values; others join a heavy one. */
            if (bins_left > 1 || light == 0) {
                bins_left--;
            } else {
                last = next;
            }
        }
        if (last < n - 1) lasts[n_cuts++] = last;
        first = last + 1;
    }
    return n_cuts;
}

#endif
