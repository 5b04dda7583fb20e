/* The steps of ranking.h: a warp derives a query, and a thread judges one. */
#include <cub/device/device_radix_sort.cuh>

#include "selection.cuh"

namespace bonsai {
namespace {

static_assert(TOP_RANKS == 32, "a lane holds a rank");

struct Top {
    double odds[TOP_RANKS], gains[TOP_RANKS], shares[TOP_RANKS];
    int64_t g[TOP_RANKS], h[TOP_RANKS];
    int32_t places[TOP_RANKS];
};

/* Return the place whose rank is this lane's, and write its score. */
__device__ int32_t find_top(const Lists &lists, int64_t start, int64_t end, const double *scores,
                            double *best) {
    int32_t own = -1;
    *best = -INFINITY;
    for (int64_t first = start; first < end; first += 32) {
        int64_t place = first + lane_index();
        double score = place < end ? scores[lists.rows[place]] : -INFINITY;
        unsigned waiting = __ballot_sync(ALL_LANES, score > __shfl_sync(ALL_LANES, *best, 31));
        for (; waiting; waiting &= waiting - 1) {
            int lane = __ffs(waiting) - 1;
            double entering = __shfl_sync(ALL_LANES, score, lane);
            int rank = __popc(__ballot_sync(ALL_LANES, *best >= entering));
            double above = __shfl_up_sync(ALL_LANES, *best, 1);
            int32_t place_above = __shfl_up_sync(ALL_LANES, own, 1);
            if (lane_index() > rank) *best = above, own = place_above;
            if (lane_index() == rank) *best = entering, own = first + lane;
        }
    }
    return own;
}

/* The lanes take 32 rows at a time. In each step, each meets a different row of the top. */
__global__ void derive_queries(Lists lists, const double *scores, double *g, double *h) {
    __shared__ Top tops[WARPS];
    int64_t query = blockIdx.x * (int64_t)WARPS + warp_index();
    if (query >= lists.n_queries) return;
    Top &top = tops[warp_index()];
    int64_t start = lists.starts[query], end = lists.starts[query + 1];
    int lane = lane_index(), n_top = min(end - start, (int64_t)TOP_RANKS);
    double score, unit = lambda_unit(end - start);
    int32_t own = top.places[lane] = find_top(lists, start, end, scores, &score);
    double best = __shfl_sync(ALL_LANES, score, 0);
    top.odds[lane] = odds_of(score, best), top.gains[lane] = own < 0 ? 0.0 : lists.gains[own];
    top.shares[lane] = own >= 0 && lists.shares ? lists.shares[own] : 1.0;
    top.g[lane] = top.h[lane] = 0;
    __syncwarp();

    for (int64_t place = start + lane; place - lane < end; place += 32) {
        bool is_row = place < end;
        int32_t row = is_row ? lists.rows[place] : 0;
        double odds = odds_of(scores[row], best), gain = is_row ? lists.gains[place] : 0.0;
        double share = is_row && lists.shares ? lists.shares[place] : 1.0;
        int rank = TAIL_RANK;
        for (int i = 0; i < n_top; i++) rank = top.places[i] == place ? i : rank;
        double discount = lists.discounts[rank];
        Lambda sums = {0, 0};
        for (int step = 0, i = lane; step < n_top; step++, i = i + 1 < n_top ? i + 1 : 0) {
            if (is_row && i < rank && top.gains[i] != gain) {
                Lambda terms = pair_lambda(top.gains[i] - gain, lists.discounts[i] - discount,
                                           top.odds[i], odds, top.shares[i] * unit, share);
                sums.g += terms.g, sums.h += terms.h;
                top.g[i] -= terms.g, top.h[i] += terms.h;
            }
            __syncwarp();
        }
        if (rank < TOP_RANKS) {
            top.g[rank] += sums.g, top.h[rank] += sums.h;
        } else if (is_row) {
            g[row] = unweighted(sums.g, unit, share), h[row] = unweighted(sums.h, unit, share);
        }
        __syncwarp();
    }
    if (own < 0) return;
    g[lists.rows[own]] = unweighted(top.g[lane], unit, top.shares[lane]);
    h[lists.rows[own]] = unweighted(top.h[lane], unit, top.shares[lane]);
}

__global__ void key_by_score(Lists lists, const double *scores, uint64_t *keys, int32_t *places) {
    int64_t place = thread_index();
    if (place < lists.n_rows) keys[place] = ~key_of(scores[lists.rows[place]]), places[place] = place;
}

__global__ void key_by_query(Lists lists, const int32_t *places, uint64_t *keys) {
    if (thread_index() >= lists.n_rows) return;
    int64_t place = places[thread_index()], low = 0, high = lists.n_queries - 1;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        lists.starts[middle + 1] <= place ? low = middle + 1 : high = middle;
    }
    keys[thread_index()] = low;
}

__global__ void judge_queries(Lists lists, Judging judging, const double *scores,
                              const int32_t *places, double *results) {
    int64_t query = thread_index();
    if (query >= lists.n_queries) return;
    int64_t start = lists.starts[query], n = lists.starts[query + 1] - start;
    results[query] = judge_list(&lists, judging, query, scores, places + start, n);
}

__global__ void draw_queries(uint8_t *selection, const uint8_t *shown, int64_t n_rows,
                             const int32_t *queries, uint64_t key, double rate) {
    int64_t row = thread_index();
    if (row < n_rows) selection[row] = (!shown || shown[row]) && random_uniform(key, queries[row]) < rate;
}

}  // namespace

void derive_lambdas(Queue *queue, Lists lists, const double *scores, double *g, double *h) {
    OnDevice current(queue->device);
    queue->launch(derive_queries, divide_up(lists.n_queries, WARPS), THREADS, 0, lists, scores, g, h);
}

/* Sorting by score, and then stably by query, ranks every query at once. */
void judge_lists(Queue *queue, Lists lists, Judging judging, const double *scores, double *results) {
    OnDevice current(queue->device);
    int64_t n = lists.n_rows, blocks = divide_up(n, THREADS);
    cub::DoubleBuffer<uint64_t> keys;
    cub::DoubleBuffer<int32_t> places;
    char *temporary = nullptr;
    size_t temporary_size = 0;
    auto sort = [&](int bits) {
        CHECK(cub::DeviceRadixSort::SortPairs(temporary, temporary_size, keys, places, (int)n, 0, bits,
                                              *queue));
    };
    sort(64); /* without memory it only says how much it needs */
    queue->borrow([&](Arena &arena) {
        arena.place(temporary, temporary_size + 1);
        for (int side = 0; side < 2; side++) {
            arena.place(keys.d_buffers[side], n);
            arena.place(places.d_buffers[side], n);
        }
    });
    queue->launch(key_by_score, blocks, THREADS, 0, lists, scores, keys.Current(), places.Current());
    sort(64);
    queue->launch(key_by_query, blocks, THREADS, 0, lists, places.Current(), keys.Current());
    sort(bit_length(lists.n_queries));
    queue->launch(judge_queries, divide_up(lists.n_queries, 32), 32, 0, lists, judging, scores,
                  places.Current(), results);
}

void sample_queries(Fit *fit, uint64_t key, double rate, const int32_t *queries) {
    OnDevice current(fit->queue.device);
    int64_t n = fit->bins.n_rows;
    fit->queue.launch(draw_queries, divide_up(n, THREADS), THREADS, 0, fit->selection,
                      fit->hides ? fit->shown : nullptr, n, queries, key, rate);
    fit->selects = true;
}

}  // namespace bonsai
