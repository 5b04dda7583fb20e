/* Finding the cuts of columns on the device, by the host's rule. */
#include <cub/device/device_segmented_radix_sort.cuh>

#include "block.cuh"
#include "cuts.h"

namespace bonsai {
namespace {

constexpr int64_t SCRATCH_BYTES = 2000 << 20; /* under 2^31, so that offsets fit an int */
constexpr int RUN = 8;                        /* consecutive values that a thread compares */

/* Add each row's weight to the last place that its value has in its sorted column. */
template <class Value>
__global__ void weigh_values(const Value *values, const Value *sorted, const int64_t *weights, int n,
                             int n_columns, int64_t *by_place) {
    int64_t at = thread_index(), first = at / n * n;
    if (at >= n * (int64_t)n_columns || values[at] != values[at]) return;
    int low = 0;
    for (int size = n; size > 1; size -= size / 2) {
        if (sorted[first + low + size / 2] <= values[at]) low += size / 2;
    }
    add_atomically(&by_place[first + low], weights[at - first]);
}

/* A block cuts one column, which is ascending with NaN last. If it `is_weighted`, `ends` starts as
 * the weights by place; a place is read before any end is written there. */
template <class Value>
__global__ void cut_columns(const Value *sorted, int n, int n_bins, bool thins, bool is_weighted,
                            int64_t *ends, int32_t *places, int64_t *lasts, double *cuts,
                            int64_t *counts) {
    int64_t column = blockIdx.x, n_distinct = 0, passed = 0;
    sorted += column * n, ends += column * n, lasts += column * n_bins, cuts += column * n_bins;
    places += column * n;
    for (int start = 0; start < n; start += THREADS * RUN) {
        int first = start + threadIdx.x * RUN;
        unsigned closes = 0;
        int64_t weights[RUN], weight = 0, found, added;
#pragma unroll
        for (int k = 0; k < RUN; k++) {
            int i = first + k;
            weight += weights[k] = i >= n ? 0 : is_weighted ? ends[i] : 1;
            if (i < n && sorted[i] == sorted[i] && (i + 1 == n || sorted[i + 1] != sorted[i])) {
                closes |= 1 << k;
            }
        }
        int64_t next = n_distinct + sum_before(__popc(closes), &found);
        weight = passed + sum_before(weight, &added);
#pragma unroll
        for (int k = 0; k < RUN; k++) {
            weight += weights[k];
            if (closes >> k & 1) ends[next] = weight, places[next++] = first + k;
        }
        n_distinct += found, passed += added;
    }
    __syncthreads();
    if (threadIdx.x == 0) {
        int64_t most = thins && n_distinct ? thinned_bins(ends, n_distinct, n_bins) : n_bins;
        counts[column] = place_cuts(ends, n_distinct, most, lasts);
    }
    __syncthreads();
    for (int i = threadIdx.x; i < counts[column]; i += THREADS) {
        cuts[i] = cut_between(sorted[places[lasts[i]]], sorted[places[lasts[i]] + 1]);
    }
}

template <class Value>
void cut_groups(const View &columns, const int64_t *weights, int n_bins, bool thins, double *cuts,
                int64_t *counts) {
    int n = columns.n_rows;
    int64_t each = n * (2 * sizeof(Value) + sizeof(int64_t) + sizeof(int32_t)) + 16 * (int64_t)n_bins;
    int group = std::clamp<int64_t>(SCRATCH_BYTES / each, 1, columns.n_features);
    std::vector<int> starts(group + 1);
    for (int i = 0; i <= group; i++) starts[i] = i * n;

    DeviceMemory memory, start_memory, weight_memory;
    Queue queue;
    const int *offsets = queue.place(&start_memory, starts.data(), starts.size());
    if (weights) weights = queue.place(&weight_memory, weights, n);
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
    int32_t *places;
    double *found;
    auto lay_out = [&](char *start) {
        Arena arena = {(uintptr_t)start};
        arena.place(temporary, temporary_size + 1);
        arena.place(sorted, group * n);
        arena.place(ends, group * n);
        arena.place(places, group * n);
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
        if (weights) {
            queue.clear(ends, width * n * sizeof(int64_t));
            queue.launch(weigh_values<Value>, divide_up(width * n, THREADS), THREADS, 0,
                         (const Value *)columns.data + first * n, sorted, weights, n, width, ends);
        }
        queue.launch(cut_columns<Value>, width, THREADS, 0, sorted, n, n_bins, thins,
                     weights != nullptr, ends, places, lasts, found, found_counts);
        queue.download(cuts + first * n_bins, found, width * n_bins * sizeof(double));
        queue.download(counts + first, found_counts, width * sizeof(int64_t));
    }
}

}  // namespace

void find_cuts(View columns, const int64_t *weights, int n_bins, bool thins, double *cuts,
               int64_t *counts) {
    OnDevice current(columns.device);
    auto cut = columns.item_size == 4 ? cut_groups<float> : cut_groups<double>;
    cut(columns, weights, n_bins, thins, cuts, counts);
}

}  // namespace bonsai
