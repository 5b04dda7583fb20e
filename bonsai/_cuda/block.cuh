/* What the threads of a block work out together. Every thread of the block must make the call. */
#ifndef BONSAI_BLOCK_CUH
#define BONSAI_BLOCK_CUH

#include "fit.cuh"

namespace bonsai {

constexpr unsigned ALL_LANES = 0xffffffffu;
constexpr int THREADS = 256, WARPS = THREADS / 32;

/* Kernels that reorder rows take them a tile at a time, each warp a consecutive stretch. */
constexpr int TILE_ROUNDS = 8, TILE = THREADS * TILE_ROUNDS;

__device__ inline int lane_index() { return threadIdx.x % 32; }
__device__ inline int warp_index() { return threadIdx.x / 32; }
__device__ inline int64_t thread_index() { return blockIdx.x * (int64_t)blockDim.x + threadIdx.x; }
__device__ inline int lanes_before(unsigned mask) { return __popc(mask & ((1u << lane_index()) - 1)); }
template <int ROUNDS = TILE_ROUNDS> __device__ int tile_offset(int round) {
    return (warp_index() * ROUNDS + round) * 32 + lane_index();
}

__device__ inline void add_atomically(int64_t *sum, int64_t value) {
    atomicAdd((unsigned long long *)sum, (unsigned long long)value);
}

template <bool HESSIANS> __device__ void add_atomically(const Column<HESSIANS> &column, int bin, Sums sums) {
    add_atomically(column.g(bin), sums.g);
    atomicAdd(column.n(bin), (int32_t)sums.n);
    if (HESSIANS) add_atomically(column.h(bin), sums.h);
}

/* Shared memory has only 32-bit atomic adds. The sum is whole once all of them are done. */
__device__ inline void add_in_shared(int64_t *sum, int64_t value) {
    uint32_t *halves = (uint32_t *)sum, low = value, before = atomicAdd(&halves[0], low);
    if (uint32_t high = uint32_t(value >> 32) + (before + low < before)) atomicAdd(&halves[1], high);
}

/* Return the sum of the earlier threads' values, and write that of all. */
__device__ inline int64_t sum_before(int64_t value, int64_t *total) {
    __shared__ int64_t by_warp[WARPS];
    int64_t running = value;
    for (int step = 1; step < 32; step *= 2) {
        int64_t earlier = __shfl_up_sync(ALL_LANES, running, step);
        if (lane_index() >= step) running += earlier;
    }
    __syncthreads();
    if (lane_index() == 31) by_warp[warp_index()] = running;
    __syncthreads();
    *total = 0;
    for (int warp = 0; warp < WARPS; warp++) {
        if (warp == warp_index()) running += *total;
        *total += by_warp[warp];
    }
    return running - value;
}

/* Advance a cursor by every warp's `count`, and return where this warp's share starts. */
__device__ inline uint64_t claim(uint64_t *cursor, uint64_t count) {
    __shared__ uint64_t starts[WARPS];
    __syncthreads();
    if (lane_index() == 0) starts[warp_index()] = count;
    __syncthreads();
    if (threadIdx.x == 0) {
        uint64_t total = 0;
        for (int warp = 0; warp < WARPS; warp++) total += starts[warp];
        uint64_t next = atomicAdd((unsigned long long *)cursor, (unsigned long long)total);
        for (int warp = 0; warp < WARPS; warp++) {
            uint64_t own = starts[warp];
            starts[warp] = next, next += own;
        }
    }
    __syncthreads();
    return starts[warp_index()];
}

/* Add every thread's value to a sum in global memory. */
__device__ inline void add_from_block(int64_t *sum, int64_t value) {
    __shared__ int64_t parts[WARPS];
    for (int step = 16; step; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
    __syncthreads();
    if (lane_index() == 0) parts[warp_index()] = value;
    __syncthreads();
    if (threadIdx.x) return;
    for (int warp = 1; warp < WARPS; warp++) value += parts[warp];
    add_atomically(sum, value);
}

__device__ inline void add_from_block(Sums *sum, Sums value) {
    add_from_block(&sum->g, value.g);
    add_from_block(&sum->h, value.h);
    add_from_block(&sum->n, value.n);
}

__device__ inline Split no_split(double score_to_beat) {
    return {score_to_beat, {0, 0, 0}, 0, -1, 0, 0};
}

__device__ inline bool is_best_of_warp(const Split &own) {
    Split best = own;
    for (int step = 16; step; step /= 2) {
        Split other = best;
        other.score = __shfl_xor_sync(ALL_LANES, best.score, step);
        other.feature = __shfl_xor_sync(ALL_LANES, best.feature, step);
        other.bin = __shfl_xor_sync(ALL_LANES, best.bin, step);
        other.missing_left = __shfl_xor_sync(ALL_LANES, best.missing_left, step);
        keep_better(&best, &other);
    }
    bool same = best.feature == own.feature && best.bin == own.bin &&
                best.missing_left == own.missing_left;
    return lane_index() == __ffs(__ballot_sync(ALL_LANES, same)) - 1;
}

/* Write the best of the threads' splits. One without a feature must have no higher a score. */
__device__ inline void write_best(const Split &own, Split *result) {
    __shared__ Split leaders[16];
    __syncthreads();
    if (is_best_of_warp(own)) leaders[warp_index()] = own;
    __syncthreads();
    if (warp_index()) return;
    Split leader = leaders[lane_index() % (blockDim.x / 32)];
    if (is_best_of_warp(leader)) *result = leader;
}

__device__ inline void write_best_of(const Split *candidates, int n, Split *result) {
    Split best = no_split(-INFINITY);
    for (int i = threadIdx.x; i < n; i += blockDim.x) keep_better(&best, &candidates[i]);
    write_best(best, result);
}

}  // namespace bonsai

#endif
