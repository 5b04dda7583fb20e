/* Exact sums by index over all rows, for kernels that take the rows in strides. */
#ifndef BONSAI_TALLY_CUH
#define BONSAI_TALLY_CUH

#include "block.cuh"

namespace bonsai {

/* Enough blocks to fill a GPU, and few enough that each repays its `Tally`. */
inline int64_t striding_blocks(int64_t n_rows) {
    return std::min<int64_t>(divide_up(n_rows, 8 * THREADS), 1024);
}

__device__ inline int64_t stride() { return gridDim.x * (int64_t)blockDim.x; }

/* A block's additions to some sums in global memory, gathered in shared memory.
 *
 * An index keeps the slot that it reaches first, so the commonest ones get theirs. Any other goes
 * straight to its sum. Every thread of the block must call `open` and `close`. */
class Tally {
  public:
    __device__ void open() {
        for (int i = threadIdx.x; i < SLOTS; i += blockDim.x) owners[i] = FREE, parts[i] = 0;
        __syncthreads();
    }

    __device__ void add(int64_t *sums, uint32_t index, int64_t value) {
        uint32_t slot = (index + index / SLOTS * 1237) % SLOTS;
        uint32_t owner = atomicCAS(&owners[slot], FREE, index);
        if (owner == FREE || owner == index) {
            add_in_shared(&parts[slot], value);
        } else {
            add_atomically(&sums[index], value);
        }
    }

    __device__ void close(int64_t *sums) {
        __syncthreads();
        for (int i = threadIdx.x; i < SLOTS; i += blockDim.x) {
            if (parts[i]) add_atomically(&sums[owners[i]], parts[i]);
        }
    }

  private:
    static constexpr uint32_t SLOTS = 2048, FREE = UINT32_MAX;
    int64_t parts[SLOTS];
    uint32_t owners[SLOTS];
};

/* A sum of products beyond 64 bits, as sums of their digits. 2^31 terms cannot overflow one. */
struct WideSum {
    static constexpr int N_DIGITS = 4, DIGIT_BITS = 30;
    int64_t digits[N_DIGITS];

    /* The product must be under 2^120 in size. */
    static __device__ WideSum of_product(int64_t weight, int64_t value) {
        unsigned __int128 size = (unsigned __int128)(uint64_t)weight * (uint64_t)llabs(value);
        WideSum sum;
#pragma unroll
        for (int i = 0; i < N_DIGITS; i++) {
            int64_t digit = (int64_t)(size >> i * DIGIT_BITS) & ((1 << DIGIT_BITS) - 1);
            sum.digits[i] = value < 0 ? -digit : digit;
        }
        return sum;
    }

    __device__ void add(const WideSum &other) {
#pragma unroll
        for (int i = 0; i < N_DIGITS; i++) digits[i] += other.digits[i];
    }

    __int128 total() const {
        __int128 sum = 0;
        for (int i = N_DIGITS; i--;) sum = sum * (1 << DIGIT_BITS) + digits[i];
        return sum;
    }
};

__device__ inline void add_from_block(WideSum *sum, const WideSum &value) {
#pragma unroll
    for (int i = 0; i < WideSum::N_DIGITS; i++) add_from_block(&sum->digits[i], value.digits[i]);
}

/* Most values cannot raise a maximum, and a read is cheaper than an atomic operation. */
__device__ inline void raise_atomically(uint64_t *largest, uint64_t value) {
    auto *word = (unsigned long long *)largest;
    if (value > __ldcg(word)) atomicMax(word, (unsigned long long)value);
}

/* Raise it to the largest of a warp's values. */
__device__ inline void raise_from_warp(uint64_t *largest, uint64_t value) {
    for (int step = 16; step; step /= 2) value = max(value, __shfl_xor_sync(ALL_LANES, value, step));
    if (lane_index() == 0) raise_atomically(largest, value);
}

/* Bits that order as magnitudes do, with NaN above all. */
__device__ inline uint64_t size_bits(double value) { return bits_of(value) & INT64_MAX; }

}  // namespace bonsai

#endif
