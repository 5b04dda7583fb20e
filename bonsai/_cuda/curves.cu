/* The areas under the ROC curve and the precision-recall curve; see curves.pyx. */
#include <cub/device/device_radix_sort.cuh>

#include "selection.cuh"
#include "statistics.h"

namespace bonsai {
namespace {

struct Passed {
    int64_t positive, negative;
};

struct Areas {
    WideSum twice_area, precisions;
    Passed total;
    int has_nan;
};

/* Keys ascend as the scores descend, and a row of the negative class has its weight negated. */
__global__ void list_rows(Ranked rows, uint64_t *keys, int64_t *weights, Areas *areas) {
    int64_t row = thread_index();
    if (row >= rows.n_rows) return;
    double score = rows.scores[row];
    if (score != score) atomicOr(&areas->has_nan, 1);
    keys[row] = ~key_of(score);
    weights[row] = rows.labels[row] == rows.positive ? rows.weights[row] : -rows.weights[row];
}

/* Here and below, a block takes `span` consecutive rows. */
__global__ void weigh_spans(const int64_t *weights, int64_t n, int64_t span, Passed *spans) {
    Passed own = {0, 0}, total;
    int64_t end = min(n, (blockIdx.x + 1) * span);
    for (int64_t i = blockIdx.x * span + threadIdx.x; i < end; i += THREADS) {
        (weights[i] > 0 ? own.positive : own.negative) += llabs(weights[i]);
    }
    sum_before(own.positive, &total.positive);
    sum_before(own.negative, &total.negative);
    if (threadIdx.x == 0) spans[blockIdx.x] = total;
}

/* Write the weights up to and including each row. */
__global__ void accumulate(const int64_t *weights, int64_t n, int64_t span, const Passed *spans,
                           Passed *passed) {
    Passed own = {0, 0}, start, added;
    for (int i = threadIdx.x; i < blockIdx.x; i += THREADS) {
        own.positive += spans[i].positive, own.negative += spans[i].negative;
    }
    sum_before(own.positive, &start.positive);
    sum_before(own.negative, &start.negative);
    int64_t end = min(n, (blockIdx.x + 1) * span);
    for (int64_t first = blockIdx.x * span; first < end; first += THREADS) {
        int64_t i = first + threadIdx.x, weight = i < end ? weights[i] : 0;
        own = {max(weight, (int64_t)0), max(-weight, (int64_t)0)};
        own.positive += start.positive + sum_before(own.positive, &added.positive);
        own.negative += start.negative + sum_before(own.negative, &added.negative);
        if (i < end) passed[i] = own;
        start.positive += added.positive, start.negative += added.negative;
    }
}

__device__ int64_t start_of_run(const uint64_t *keys, int64_t last) {
    if (last == 0 || keys[last - 1] != keys[last]) return last;
    int64_t low = 0, high = last - 1;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        keys[middle] < keys[last] ? low = middle + 1 : high = middle;
    }
    return low;
}

/* The last row of each run of equal scores stands for their threshold. */
__global__ void add_thresholds(const uint64_t *keys, const Passed *passed, int64_t n, Areas *areas) {
    WideSum twice_area = {}, precisions = {};
    for (int64_t i = thread_index(); i < n; i += stride()) {
        if (i + 1 < n && keys[i + 1] == keys[i]) continue;
        int64_t first = start_of_run(keys, i);
        Passed now = passed[i], before = first ? passed[first - 1] : Passed{0, 0};
        twice_area.add(
            WideSum::of_product(now.negative - before.negative, now.positive + before.positive));
        precisions.add(WideSum::of_product(now.positive - before.positive,
                                           rounded_precision(now.positive, now.negative)));
        if (i + 1 == n) areas->total = now;
    }
    add_from_block(&areas->twice_area, twice_area);
    add_from_block(&areas->precisions, precisions);
}

}  // namespace

void find_areas(Queue *queue, Ranked rows, double *roc, double *precision) {
    OnDevice current(queue->device);
    int64_t n = rows.n_rows, blocks = striding_blocks(4 * n), span = divide_up(n, blocks);
    cub::DoubleBuffer<uint64_t> keys;
    cub::DoubleBuffer<int64_t> weights;
    char *temporary = nullptr;
    size_t temporary_size = 0;
    auto sort = [&] {
        CHECK(cub::DeviceRadixSort::SortPairs(temporary, temporary_size, keys, weights, (int)n, 0, 64,
                                              *queue));
    };
    sort(); /* without memory it only says how much it needs */
    Passed *spans, *passed;
    queue->borrow([&](Arena &arena) {
        arena.place(temporary, temporary_size + 1);
        for (int side = 0; side < 2; side++) {
            arena.place(keys.d_buffers[side], n);
            arena.place(weights.d_buffers[side], n);
        }
        arena.place(spans, blocks);
        arena.place(passed, n);
    });
    Areas *areas = queue->zeros<Areas>(1);
    queue->launch(list_rows, divide_up(n, THREADS), THREADS, 0, rows, keys.Current(),
                  weights.Current(), areas);
    sort();
    queue->launch(weigh_spans, blocks, THREADS, 0, weights.Current(), n, span, spans);
    queue->launch(accumulate, blocks, THREADS, 0, weights.Current(), n, span, spans, passed);
    queue->launch(add_thresholds, blocks, THREADS, 0, keys.Current(), passed, n, areas);
    const Areas &found = *queue->fetch(areas, 1);
    *roc = roc_area(found.twice_area.total(), found.total.positive, found.total.negative);
    *precision = mean_precision(found.precisions.total(), found.total.positive);
    if (found.has_nan) *roc = *precision = NAN;
}

}  // namespace bonsai
