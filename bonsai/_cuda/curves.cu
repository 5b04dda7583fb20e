/* The areas under the ROC curve and the precision-recall curve; see curves.pyx. */
#include <cub/block/block_merge_sort.cuh>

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
struct Listed {
    uint64_t *keys;
    int64_t *weights;
};

/* Rows are sorted in every round, and are mostly so few that a radix sort's twenty calls would take
 * longer than its work. Here a block sorts a run, and each further launch merges WAYS runs. */
constexpr int SORTING_THREADS = 1024, SORTED_EACH = 4, FIRST_RUN = SORTING_THREADS * SORTED_EACH, WAYS = 8;

__global__ void __launch_bounds__(SORTING_THREADS) sort_runs(Ranked rows, Listed to, Areas *areas) {
    using Sort = cub::BlockMergeSort<uint64_t, SORTING_THREADS, SORTED_EACH, int64_t>;
    __shared__ typename Sort::TempStorage storage;
    uint64_t keys[SORTED_EACH];
    int64_t weights[SORTED_EACH], first = thread_index() * SORTED_EACH;
#pragma unroll
    for (int i = 0; i < SORTED_EACH; i++) {
        int64_t row = min(first + i, rows.n_rows - 1);
        double score = rows.scores[row];
        if (score != score) atomicOr(&areas->has_nan, 1);
        keys[i] = first + i < rows.n_rows ? ~key_of(score) : UINT64_MAX;
        weights[i] = rows.labels[row] == rows.positive ? rows.weights[row] : -rows.weights[row];
    }
    Sort(storage).Sort(keys, weights, [](uint64_t a, uint64_t b) { return a < b; });
#pragma unroll
    for (int i = 0; i < SORTED_EACH; i++) {
        if (first + i < rows.n_rows) to.keys[first + i] = keys[i], to.weights[first + i] = weights[i];
    }
}

/* A row moves past those of the other runs that precede it. `length` is a power of two. */
__global__ void merge_runs(Listed from, Listed to, int64_t n, int64_t length) {
    int64_t row = thread_index(), first = row & -(WAYS * length);
    if (row >= n) return;
    uint64_t key = from.keys[row];
    int32_t sizes[WAYS], before[WAYS] = {}, own = (row - first) >> (__ffsll(length) - 1);
#pragma unroll
    for (int way = 0; way < WAYS; way++) {
        sizes[way] = way == own ? 0 : max(min(n - first - way * length, length), (int64_t)0);
    }
    for (int32_t step = length; step; step /= 2) {
#pragma unroll
        for (int way = 0; way < WAYS; way++) {
            if (step > sizes[way] - before[way]) continue;
            uint64_t other = __ldg(from.keys + first + way * length + before[way] + step - 1);
            if (other < key || (other == key && way < own)) before[way] += step;
        }
    }
    int64_t place = row - own * length;
#pragma unroll
    for (int32_t count : before) place += count;
    to.keys[place] = key, to.weights[place] = from.weights[row];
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
    Listed sorted, spare;
    Passed *spans, *passed;
    queue->borrow([&](Arena &arena) {
        for (Listed *listed : {&sorted, &spare}) arena.place(listed->keys, n), arena.place(listed->weights, n);
        arena.place(spans, blocks);
        arena.place(passed, n);
    });
    Areas *areas = queue->zeros<Areas>(1);
    queue->launch(sort_runs, divide_up(n, FIRST_RUN), SORTING_THREADS, 0, rows, sorted, areas);
    for (int64_t length = FIRST_RUN; length < n; length *= WAYS) {
        queue->launch(merge_runs, divide_up(n, THREADS), THREADS, 0, sorted, spare, n, length);
        std::swap(sorted, spare);
    }
    queue->launch(weigh_spans, blocks, THREADS, 0, sorted.weights, n, span, spans);
    queue->launch(accumulate, blocks, THREADS, 0, sorted.weights, n, span, spans, passed);
    queue->launch(add_thresholds, blocks, THREADS, 0, sorted.keys, passed, n, areas);
    const Areas &found = *queue->fetch(areas, 1);
    *roc = roc_area(found.twice_area.total(), found.total.positive, found.total.negative);
    *precision = mean_precision(found.precisions.total(), found.total.positive);
    if (found.has_nan) *roc = *precision = NAN;
}

}  // namespace bonsai
