/* Exact weighted order statistics of rows, by segment. */
#ifndef BONSAI_SELECTION_CUH
#define BONSAI_SELECTION_CUH

#include "tally.cuh"

namespace bonsai {

/* Bits that order as the numbers do. Both zeros get one key. */
FORMULA uint64_t key_of(double value) {
    int64_t bits = bits_of(value + 0.0);
    return bits ^ (bits >> 63 | INT64_MIN);
}

FORMULA double value_of(uint64_t key) { return from_bits(key ^ (~(int64_t)key >> 63 | INT64_MIN)); }

struct KeyedRows {
    uint64_t *keys;
    int32_t *segments;      /* -1 leaves a row out; null puts all in segment 0 */
    const int64_t *weights; /* null for ones */
    int64_t n_rows;
    int n_segments;

    __device__ int segment(int64_t row) const { return segments ? segments[row] : 0; }
    __device__ int64_t weight(int64_t row) const { return weights ? weights[row] : 1; }
};

/* Where a segment's weight, summed from its lowest key up, reaches a rank. */
struct Selected {
    uint64_t key;
    int64_t total, rank;
    int64_t below, reached; /* the weight before that key, and with it */
};

/* Queue the search of each segment, for `rank` or else for a share of its weight. `found` must be
 * zeros, and stays so for a segment without rows. This uses the queue's scratch memory. */
void select_ranks(Queue &queue, KeyedRows rows, int64_t rank, double share, Selected *found);

}  // namespace bonsai

#endif
