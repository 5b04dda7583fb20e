/* Radix selection: a key's bits are fixed a digit at a time, each from a table of weights. */
#include "selection.cuh"

namespace bonsai {
namespace {

constexpr int TABLE_BITS = 20; /* of the weights of one pass, for all segments together */
constexpr int LEAST_DIGIT_BITS = 4, MOST_DIGIT_BITS = 11;

struct Digit {
    int shift, bits;

    __device__ bool is_first() const { return shift + bits == 64; }
};

__global__ void weigh_digits(KeyedRows rows, Digit digit, const Selected *found, int64_t *table) {
    __shared__ Tally tally;
    tally.open();
    for (int64_t row = thread_index(); row < rows.n_rows; row += stride()) {
        uint64_t key = rows.keys[row];
        int segment = rows.segment(row);
        if (segment < 0) continue;
        if (!digit.is_first() && (key ^ found[segment].key) >> (digit.shift + digit.bits)) continue;
        uint32_t own = key >> digit.shift & ((1 << digit.bits) - 1);
        tally.add(table, (uint32_t)segment << digit.bits | own, rows.weight(row));
    }
    tally.close(table);
}

/* A block takes a segment, and leaves its part of the table zero. */
__global__ void choose_digits(Digit digit, int64_t rank, double share, int64_t *table,
                              Selected *found) {
    constexpr int EACH = (1 << MOST_DIGIT_BITS) / THREADS;
    Selected own = found[blockIdx.x];
    int64_t weights[EACH], sum = 0, total;
    table += (int64_t)blockIdx.x << digit.bits;
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        int at = threadIdx.x * EACH + i;
        sum += weights[i] = at < 1 << digit.bits ? table[at] : 0;
        if (weights[i]) table[at] = 0;
    }
    int64_t below = own.below + sum_before(sum, &total);
    if (digit.is_first()) {
        own.total = total;
        own.rank = rank ? rank : max((int64_t)ceil(share * (double)total), (int64_t)1);
    }
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        if (below < own.rank && own.rank <= below + weights[i]) {
            uint64_t key = own.key | (uint64_t)(threadIdx.x * EACH + i) << digit.shift;
            found[blockIdx.x] = {key, own.total, own.rank, below, below + weights[i]};
        }
        below += weights[i];
    }
}

}  // namespace

void select_ranks(Queue &queue, KeyedRows rows, int64_t rank, double share, Selected *found) {
    int bits = std::clamp(TABLE_BITS - bit_length(rows.n_segments - 1), LEAST_DIGIT_BITS,
                          MOST_DIGIT_BITS);
    int64_t *table, size = (int64_t)rows.n_segments << bits;
    queue.borrow([&](Arena &arena) { arena.place(table, size); });
    queue.clear(table, size * sizeof(int64_t));
    for (int top = 64; top > 0; top -= bits) {
        Digit digit = {std::max(top - bits, 0), std::min(top, bits)};
        queue.launch(weigh_digits, striding_blocks(rows.n_rows), THREADS, 0, rows, digit, found, table);
        queue.launch(choose_digits, rows.n_segments, THREADS, 0, digit, rank, share, table, found);
    }
}

}  // namespace bonsai
