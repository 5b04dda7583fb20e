/* Finding the cuts of columns on the device, by the host's rule. */
#include <cub/block/block_scan.cuh>
#include <cub/device/device_segmented_radix_sort.cuh>

#include "block.cuh"
#include "cuts.h"

namespace bonsai {
namespace {

constexpr int64_t SCRATCH_BYTES = 2000 << 20; /* under 2^31, so that offsets fit an int */
constexpr int RUN = 8;                        /* consecutive values that a thread compares */

/* A block cuts one column, which is ascending with NaN last. */
template <class Value>
__global__ void cut_columns(const Value *sorted, int n, int n_bins, int64_t *ends, int64_t *lasts,
                            double *cuts, int64_t *counts) {
    using Scan = cub::BlockScan<int, THREADS>;
    __shared__ typename Scan::TempStorage storage;
    int64_t column = blockIdx.x;
    sorted += column * n, ends += column * n, lasts += column * n_bins, cuts += column * n_bins;
    int n_distinct = 0;
    for (int start = 0; start < n; start += THREADS * RUN) {
        int first = start + threadIdx.x * RUN, before, found;
        unsigned closes = 0;
        for (int i = first; i < min(first + RUN, n); i++) {
            bool is_last = sorted[i] == sorted[i] && (i + 1 == n || sorted[i + 1] != sorted[i]);
            closes |= is_last << (i - first);
        }
        Scan(storage).ExclusiveSum(__popc(closes), before, found);
        for (; closes; closes &= closes - 1) ends[n_distinct + before++] = first + __ffs(closes);
        n_distinct += found;
        __syncthreads();
    }
    if (threadIdx.x == 0) counts[column] = place_cuts(ends, n_distinct, n_bins, lasts);
    __syncthreads();
    for (int i = threadIdx.x; i < counts[column]; i += THREADS) {
        cuts[i] = cut_between(sorted[ends[lasts[i]] - 1], sorted[ends[lasts[i]]]);
    }
}

template <class Value>
void cut_groups(const View &columns, int n_bins, double *cuts, int64_t *counts) {
    int n = columns.n_rows;
    int64_t each = n * (2 * sizeof(Value) + sizeof(int64_t)) + 16 * (int64_t)n_bins;
    int group = std::clamp<int64_t>(SCRATCH_BYTES / each, 1, columns.n_features);
    std::vector<int> starts(group + 1);
    for (int i = 0; i <= group; i++) starts[i] = i * n;

    DeviceMemory memory, start_memory;
    Queue queue;
    const int *offsets = queue.place(&start_memory, starts.data(), starts.size());
    char *temporary = nullptr;
    size_t temporary_size = 0;
    Value *sorted = nullptr;
    auto sort = [&](int64_t first, int width) {
        CHECK(cub::DeviceSegmentedRadixSort::SortKeys(
            temporary, temporary_size, (const Value *)columns.data + first * n, sorted, width * n,
            width, offsets, offsets + 1, 0, 8 * sizeof(Value), queue));
    };
    sort(0, group); /* without memory it only says how much it needs */

    int64_t *ends, *lasts, *found_counts;
    double *found;
    auto lay_out = [&](char *start) {
        Arena arena = {(uintptr_t)start};
        arena.place(temporary, temporary_size + 1);
        arena.place(sorted, group * n);
        arena.place(ends, group * n);
        arena.place(lasts, group * n_bins);
        arena.place(found, group * n_bins);
        arena.place(found_counts, group);
        return arena.end - (uintptr_t)start;
    };
    memory = allocate_device(lay_out(nullptr));
    lay_out(memory.get());
    queue.clear(found, group * n_bins * sizeof(double));
    for (int64_t first = 0; first < columns.n_features; first += group) {
        int width = std::min<int64_t>(group, columns.n_features - first);
        sort(first, width);
        queue.launch(cut_columns<Value>, width, THREADS, 0, sorted, n, n_bins, ends, lasts, found,
                     found_counts);
        queue.download(cuts + first * n_bins, found, width * n_bins * sizeof(double));
        queue.download(counts + first, found_counts, width * sizeof(int64_t));
    }
}

}  // namespace

void find_cuts(View columns, int n_bins, double *cuts, int64_t *counts) {
    OnDevice current(columns.device);
    (columns.item_size == 4 ? cut_groups<float> : cut_groups<double>)(columns, n_bins, cuts, counts);
}

}  // namespace bonsai
