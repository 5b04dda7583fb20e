/* Summing rows of one-byte bins into histograms.
 *
 * A block sums a piece of a node's rows over one panel, in 32-bit tables in shared memory. If that
 * is the whole node it scans them where they are. Otherwise it adds them to the node's 64-bit
 * accumulator, and the last block to do so scans that. Where there are too few panels to keep the
 * GPU busy, all sums go to the accumulators by stored bin, and strips.cu scans them.
 *
 * The tables are by stored bin. A category's sums move to its rank on their way to an accumulator
 * that this file scans, so a panel with a categorical feature always takes that way. So does a last
 * panel of few features, whose spare columns hold further copies of its own, so that a warp takes
 * more rows at once. */
#include <utility>

#include "scan.cuh"

namespace bonsai {
namespace {

/* Counts have 16 bits: bins b and b + 128 share a word. All three tables then fit the shared memory
 * of any card since compute capability 8.0, and the first two that of 7.5. */
constexpr int TABLE_CELLS = 256 * PANEL, COUNT_WORDS = TABLE_CELLS / 2;
constexpr int COUNTS = TABLE_CELLS, SECOND_SUMS = COUNTS + COUNT_WORDS;
constexpr int64_t MOST_PIECE = UINT16_MAX;
enum Table { G_TABLE, N_TABLE, H_TABLE };

/* Two threads share a row, so that a warp loads whole 32-byte sectors. */
constexpr int HALF = PANEL / 2, ROWS_AT_ONCE = BUILD_THREADS / 2, ROWS_IN_FLIGHT = 4;

/* No cell overflows: a thread adds at most BUDGET to it before its warp next inspects it, and an
 * inspection leaves it under FULL. So it stays under FULL + ROWS_AT_ONCE * BUDGET = 2^31. */
constexpr int32_t FULL = 1 << 30, BUDGET = FULL / ROWS_AT_ONCE;

/* Merging a piece's tables costs about as much as summing this many rows. */
constexpr int64_t LEAST_PIECE = 4096;
constexpr int PIECES_PER_PROCESSOR = 4;

/* Before a separate scan, time is least for pieces of the root of this many times the rows: they
 * are summed side by side, but merged one after another. */
constexpr int MERGE_COST = 32;
constexpr int64_t LEAST_SHORT_PIECE = 512;

__host__ __device__ constexpr int table_words(int n_sums) { return n_sums * TABLE_CELLS + COUNT_WORDS; }

__device__ int32_t count_of(const int32_t *column, unsigned bin) {
    return (uint32_t)column[COUNTS + bin % 128 * PANEL] >> bin / 128 * 16 & UINT16_MAX;
}

template <bool HESSIANS> struct SharedColumn {
    const int32_t *cells;

    __device__ Sums get(int bin) const {
        const int32_t *cell = cells + bin * PANEL;
        return {cell[0], HESSIANS ? cell[SECOND_SUMS] : 0, count_of(cells, bin)};
    }
};

template <bool HESSIANS>
__device__ void add_to_column(const Column<HESSIANS> &column, int table, int bin, int64_t value) {
    if (table == N_TABLE) {
        atomicAdd(column.n(bin), (int32_t)value);
    } else {
        add_atomically(table == G_TABLE ? column.g(bin) : column.h(bin), value);
    }
}

/* N_SUMS tables of 32-bit sums lie beside the counts. With HESSIANS and only one, a piece sums
 * either its gradients and counts, or its hessians. */
template <bool HESSIANS, int N_SUMS> struct Builder {
    static constexpr bool IS_WHOLE = N_SUMS == 1 + HESSIANS;
    const Batch &batch;
    Piece piece;
    int panel;
    int32_t *tables;
    bool spilled;

    __device__ bool has_gradients() const { return IS_WHOLE || piece.table == G_TABLE; }
    __device__ int kind_of(int table) const { return table || !has_gradients() ? H_TABLE : G_TABLE; }

    __device__ int width() const { return batch.bins.width(panel); }

    __device__ Column<HESSIANS> accumulator(int lane) const {
        return batch.accumulators.column<HESSIANS>(piece.owner, batch.bins, panel, lane);
    }

    __device__ int rank_of(int lane, int bin) const {
        return batch.bins.rank_of(panel * PANEL + lane, bin);
    }

    /* So many `sharers` among consecutive threads make this call for the row. */
    __device__ void add_large_row(uint32_t row, int sharers) {
        Sums sums = batch.row_gradients.rounded(row);
        spilled = true;
#pragma unroll 1
        for (int lane = threadIdx.x % sharers; lane < PANEL; lane += sharers) {
            int feature = panel * PANEL + lane;
            if (feature >= batch.bins.n_features) break;
            add_atomically(accumulator(lane), rank_of(lane, batch.bins.dense_at(feature, row)), sums);
        }
    }

    /* The warp moves the cells that have grown large to the accumulator. */
    __device__ void inspect(int width) {
        int height = batch.bins.height(panel), lane = lane_index() % width;
        __syncwarp();
#pragma unroll 1
        for (int table = 0; table < N_SUMS; table++) {
#pragma unroll 1
            for (int bin = 0; bin < height; bin++) {
                int32_t *cell = tables + table * SECOND_SUMS + bin * PANEL + lane_index();
                if (abs(atomicOr(cell, 0)) < FULL) continue;
                int32_t value = atomicExch(cell, 0);
                if (panel * PANEL + lane >= batch.bins.n_features) continue;
                add_to_column(accumulator(lane), kind_of(table), rank_of(lane, bin), value);
                spilled = true;
            }
        }
        __syncwarp();
    }

    /* At step k a thread takes column k ^ pair of its half, so no two lanes share a bank. */
    template <int N_STEPS> __device__ void add_row(uint4 bytes, int32_t g, int32_t h) const {
        int pair = lane_index() / 2;
        if (pair & 8) bytes = {bytes.z, bytes.w, bytes.x, bytes.y};
        if (pair & 4) bytes = {bytes.y, bytes.x, bytes.w, bytes.z};
        uint32_t words[4] = {bytes.x, bytes.y, bytes.z, bytes.w};
        int own = threadIdx.x % 2 * HALF + pair;
#pragma unroll
        for (int k = 0; k < N_STEPS; k++) {
            unsigned bin = __byte_perm(words[k / 4], 0, 0x4440 | ((k ^ pair) & 3));
            unsigned cell = bin * PANEL + (own ^ k);
            atomicAdd(tables + cell, has_gradients() ? g : h);
            if (has_gradients()) atomicAdd(tables + COUNTS + cell % COUNT_WORDS, bin < 128 ? 1 : 1 << 16);
            if (N_SUMS > 1) atomicAdd(tables + SECOND_SUMS + cell, h);
        }
    }

    template <int WIDTH> __device__ static uint4 load(const uint8_t *bins) {
        if (WIDTH >= HALF) return __ldg((const uint4 *)bins);
        uint2 few = __ldg((const uint2 *)bins);
        return {few.x, few.y, few.x, few.y};
    }

    template <int WIDTH> __device__ void add_rows(Entries entries) {
        constexpr int SHARERS = WIDTH == PANEL ? 2 : 1, AT_ONCE = BUILD_THREADS / SHARERS;
        const uint8_t *half = batch.bins.rows + panel * PANEL + threadIdx.x % SHARERS * HALF;
        int64_t stride = batch.bins.n_panels * PANEL;
        int32_t spent = 0;
        for (uint32_t start = piece.begin; start < piece.end; start += AT_ONCE * ROWS_IN_FLIGHT) {
            uint4 bytes[ROWS_IN_FLIGHT];
            int32_t g[ROWS_IN_FLIGHT], h[ROWS_IN_FLIGHT];
#pragma unroll
            for (int i = 0; i < ROWS_IN_FLIGHT; i++) {
                uint32_t at = min(start + i * AT_ONCE + threadIdx.x / SHARERS, piece.end - 1);
                g[i] = __ldg(entries.g + at), h[i] = HESSIANS ? __ldg(entries.h + at) : 0;
                bytes[i] = load<WIDTH>(half + __ldg(entries.row + at) * stride);
            }
#pragma unroll
            for (int i = 0; i < ROWS_IN_FLIGHT; i++) {
                uint32_t at = start + i * AT_ONCE + threadIdx.x / SHARERS;
                int32_t size = max(abs(g[i]), h[i]);
                bool is_small = at < piece.end && size <= batch.row_limit;
                if (!is_small) size = 0;
                if (__any_sync(ALL_LANES, spent + size > BUDGET)) inspect(WIDTH), spent = 0;
                spent += size;
                if (is_small) {
                    add_row<WIDTH / SHARERS>(bytes[i], g[i], h[i]);
                } else if (at < piece.end && has_gradients()) {
                    add_large_row(entries.row[at], SHARERS);
                }
            }
        }
    }

    __device__ void add_piece(Entries entries) {
        if (width() == PANEL) {
            add_rows<PANEL>(entries);
        } else if (width() == HALF) {
            add_rows<HALF>(entries);
        } else {
            add_rows<HALF / 2>(entries);
        }
    }

    __device__ void merge() const {
        int height = batch.bins.height(panel), lane = lane_index(), own_width = width();
        int feature = panel * PANEL + lane;
        bool exists = feature < batch.bins.n_features, is_ranked = batch.bins.is_ranked(feature);
        const uint16_t *ranks = is_ranked ? batch.bins.ranks + batch.bins.first_rank[feature] : nullptr;
        int last = batch.bins.count[feature] - 1;
        auto column = accumulator(lane);
#pragma unroll 4
        for (int bin = warp_index(); bin < height; bin += BUILD_WARPS) {
            int rank = is_ranked ? __ldg(ranks + min(bin, last)) : bin;
            const int32_t *cell = tables + bin * PANEL + lane;
            int64_t first = cell[0], second = N_SUMS > 1 ? cell[SECOND_SUMS] : 0;
            int32_t count = count_of(tables + lane, bin);
            for (int step = own_width; step < PANEL; step *= 2) {
                first += __shfl_xor_sync(ALL_LANES, first, step);
                second += __shfl_xor_sync(ALL_LANES, second, step);
                count += __shfl_xor_sync(ALL_LANES, count, step);
            }
            if (!exists) continue;
            if (first) add_to_column(column, kind_of(0), rank, first);
            if (count) add_to_column(column, N_TABLE, rank, count);
            if (second) add_to_column(column, H_TABLE, rank, second);
        }
    }
};

/* Sum every panel of some runs into their accumulators, a pass for each table that needs one. */
template <bool HESSIANS, int N_SUMS>
__global__ void __launch_bounds__(BUILD_THREADS, 2)
    sum_panels(const __grid_constant__ Batch batch, const __grid_constant__ Runs<SEARCHED_RUNS> runs) {
    extern __shared__ uint4 shared[];
    uint32_t index = blockIdx.x / batch.n_panels, panel = blockIdx.x % batch.n_panels;
    Piece piece = runs.piece(index % runs.n_pieces());
    piece.table = index < runs.n_pieces() ? G_TABLE : H_TABLE;
    for (int i = threadIdx.x; i < table_words(N_SUMS) / 4; i += BUILD_THREADS) shared[i] = {};
    __syncthreads();
    Builder<HESSIANS, N_SUMS> builder = {batch, piece, (int)panel, (int32_t *)shared, false};
    builder.add_piece(batch.entries[runs.runs[piece.owner].side]);
    __syncthreads();
    builder.merge();
}

template <bool HESSIANS, int N_SUMS>
__global__ void __launch_bounds__(BUILD_THREADS, 2) build_panels(const __grid_constant__ Batch batch) {
    extern __shared__ uint4 shared[];
    __shared__ Stretches stretches;
    __shared__ PlacedSiblings placed;
    __shared__ bool is_last;
    int position = blockIdx.x % batch.n_panels, panel = batch.panels[position];
    Piece piece = batch.pieces[blockIdx.x / batch.n_panels];
    copy_to_shared(batch.pairs[piece.owner], placed);
    for (int i = threadIdx.x; i < table_words(N_SUMS) / 4; i += BUILD_THREADS) shared[i] = {};
    __syncthreads();

    Builder<HESSIANS, N_SUMS> builder = {batch, piece, panel, (int32_t *)shared, false};
    builder.add_piece(batch.entries[placed.side]);

    Part part = part_of(batch, piece.owner, position);
    bool accumulates = builder.spilled || !batch.candidates || builder.width() < PANEL ||
                       batch.bins.is_ranked(panel * PANEL + lane_index());
    if (!__syncthreads_or(accumulates) && builder.IS_WHOLE && placed.n_pieces == 1) {
        SharedColumn<HESSIANS> column = {builder.tables + lane_index()};
        finish_part<HESSIANS>(batch, placed.pair, part, column, stretches);
        return;
    }
    builder.merge();
    if (!batch.candidates) return;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) {
        int *arrivals = batch.arrivals + piece.owner * batch.n_panels + position;
        is_last = atomicInc((unsigned *)arrivals, placed.n_pieces - 1) == placed.n_pieces - 1;
        __threadfence();
    }
    __syncthreads();
    if (is_last) finish_accumulator<HESSIANS>(batch, placed.pair, piece.owner, part, stretches);
}

/* Block i replies with the best of its n consecutive candidates. */
__global__ void send_best(const Split *candidates, int n, Split *winners, Reply reply) {
    __shared__ Split best;
    write_best_of(candidates + blockIdx.x * (int64_t)n, n, &best);
    __syncthreads();
    if (warp_index() == 0) reply.after<Split>(blockIdx.x).put_from_warp(&best);
    if (threadIdx.x == 0) winners[blockIdx.x] = best;
}

int count_sums(const Fit *fit) {
    size_t for_both = table_words(2) * sizeof(int32_t) + sizeof(Stretches) + 2048;
    return fit->row_hess || for_both > (size_t)fit->shared_limit ? 1 : 2;
}

int count_passes(const Fit *fit) { return count_sums(fit) == 1 && !fit->row_hess ? 2 : 1; }

/* The parts of a batch that need no message. */
Batch describe_fit(const Fit *fit, const Rules *rules) {
    Batch batch = {nullptr, nullptr, nullptr, fit->bins.n_panels, nullptr, fit->monotone,
                   rules ? *rules : Rules{}, fit->bins, fit->row_gradients,
                   {fit->entries[0], fit->entries[1]}, fit->slots, fit->accumulators, fit->row_hess,
                   fit->arrivals, fit->problem.wide_sums ? -1 : BUDGET, fit->candidates};
    if (!rules) batch.bins.ranks = nullptr, batch.candidates = nullptr;
    return batch;
}

template <class... Parameters>
void launch_panels(Fit *fit, void (*kernel)(Batch, Parameters...), int64_t n_pieces, const Batch &batch,
                   const Parameters &...others) {
    int shared = table_words(count_sums(fit)) * sizeof(int32_t);
    fit->allow_shared((const void *)kernel, shared);
    fit->queue.launch(kernel, n_pieces * batch.n_panels, BUILD_THREADS, shared, batch, others...);
}

}  // namespace

Batch send_batch(Fit *fit, std::vector<PlacedSiblings> pairs, const Rules *rules) {
    Queue &queue = fit->queue;
    const uint8_t *mask = nullptr, *sent_mask = nullptr;
    for (PlacedSiblings &placed : pairs) {
        for (Search *node : {&placed.pair.built, &placed.pair.subtracted}) {
            if (!rules || node->node < 0 || !node->scan || !node->allowed) continue;
            if (node->allowed != mask) sent_mask = queue.send(node->allowed, fit->bins.n_features);
            mask = node->allowed, node->allowed = sent_mask;
        }
    }
    Batch batch = describe_fit(fit, rules);
    batch.pairs = queue.send(pairs);
    batch.panels = queue.send(fit->panels), batch.n_panels = fit->panels.size();
    batch.features = fit->bins.is_sparse() ? fit->sent_features : queue.send(fit->features);
    return batch;
}

void launch_sums(Fit *fit, const Siblings *pairs, int n) {
    int64_t rows = 0, each = fit->bins.n_panels * count_passes(fit);
    for (int i = 0; i < n; i++) rows += fit->rows_of(pairs[i].built.node);
    int64_t size = std::max<int64_t>(std::sqrt(MERGE_COST * rows * fit->bins.n_panels), LEAST_SHORT_PIECE);
    auto count_blocks = [&] {
        int64_t blocks = 0;
        for (int i = 0; i < n; i++) blocks += each * count_pieces(fit->rows_of(pairs[i].built.node), size);
        return blocks;
    };
    /* Every processor gets as many blocks, so that the launch does not end on a few. */
    size = std::min(size, MOST_PIECE);
    int64_t wave = fit->n_processors, blocks = count_blocks();
    if (3 * blocks > 2 * wave) {
        int64_t wanted = (blocks + wave / 2) / wave * wave;
        size = std::clamp(rows * each / wanted, LEAST_SHORT_PIECE, MOST_PIECE);
        for (int64_t most = std::min(2 * size, MOST_PIECE); size < most && count_blocks() > wanted;) {
            size = std::min(size + size / 32, most);
        }
    }
    Runs<SEARCHED_RUNS> runs = {};
    for (int i = 0; i < n; i++) runs.add(fit->runs[pairs[i].built.node], size);
    auto kernel = count_sums(fit) == 1 ? sum_panels<true, 1> : sum_panels<true, 2>;
    if (fit->row_hess) kernel = sum_panels<false, 1>;
    launch_panels(fit, kernel, runs.n_pieces() * (int64_t)count_passes(fit), describe_fit(fit, nullptr), runs);
}

int launch_build(Fit *fit, const Siblings *pairs, int n, const Rules *rules) {
    if (fit->bins.two_bytes) return launch_two_bytes(fit, pairs, n, rules);
    int n_panels = fit->panels.size(), n_passes = count_passes(fit);
    int64_t rows = 0;
    for (int i = 0; i < n; i++) rows += fit->rows_of(pairs[i].built.node);
    int64_t wanted = PIECES_PER_PROCESSOR * fit->n_processors;
    int64_t size = std::clamp(rows * n_panels / wanted, LEAST_PIECE, MOST_PIECE);

    std::vector<PlacedSiblings> placed;
    std::vector<Piece> pieces;
    for (int i = 0; i < n; i++) {
        Run run = fit->runs[pairs[i].built.node];
        placed.push_back({pairs[i], run.side, 0});
        for (int pass = 0; pass < n_passes; pass++) {
            placed[i].n_pieces += cut_run(run, size, i, pass ? H_TABLE : G_TABLE, &pieces);
        }
    }
    /* Long pieces first, so that the launch does not end on one. */
    std::stable_sort(pieces.begin(), pieces.end(), [](const Piece &a, const Piece &b) {
        return (a.end - a.begin) / 256 > (b.end - b.begin) / 256;
    });

    Batch batch = send_batch(fit, std::move(placed), rules);
    batch.pieces = fit->queue.send(pieces);
    auto kernel = count_sums(fit) == 1 ? build_panels<true, 1> : build_panels<true, 2>;
    if (fit->row_hess) kernel = build_panels<false, 1>;
    launch_panels(fit, kernel, pieces.size(), batch);
    return n_panels;
}

void reply_with_best(Fit *fit, int n, int each, Reply reply) {
    if (!reply.words) return;
    fit->queue.launch(send_best, 2 * n, each > 32 ? THREADS : 32, 0, fit->candidates, each, fit->winners, reply);
}

void search_in_batches(Fit *fit, Siblings *pairs, int n, std::function<void(int, int, Reply)> launch) {
    bool scans = std::any_of(pairs, pairs + n, [](const Siblings &pair) {
        return pair.built.scan || (pair.subtracted.node >= 0 && pair.subtracted.scan);
    });
    Reply reply = scans ? fit->queue.reply(2 * n * sizeof(Split)) : Reply{};
    for (int first = 0; first < n; first += fit->n_accumulators) {
        launch(first, std::min(n - first, fit->n_accumulators), reply.after<Split>(2 * first));
    }
    if (!scans) return;
    if (n <= std::min(fit->n_accumulators, SEARCHED_RUNS)) divide_ahead(fit, pairs, n);
    for (int i = 0; i < n; i++) {
        Split found[2];
        fit->queue.hear(reply.after<Split>(2 * i), found, 2);
        keep_better(&pairs[i].built.best, &found[0]);
        if (pairs[i].subtracted.node >= 0) keep_better(&pairs[i].subtracted.best, &found[1]);
    }
    fit->queue.end_wait();
}

void search(Fit *fit, Siblings *pairs, int n, const Rules *rules) {
    OnDevice current(fit->queue.device);
    const Bins &bins = fit->bins;
    search_in_batches(fit, pairs, n, [&](int first, int count, Reply reply) {
        bool has_few_panels = count * (int64_t)bins.n_panels <= FEW_PANELS * fit->n_processors;
        if (bins.is_sparse() || bins.two_bytes || !has_few_panels) {
            auto launch = bins.is_sparse() ? launch_sparse : launch_build;
            return reply_with_best(fit, count, launch(fit, pairs + first, count, rules), reply);
        }
        int each = divide_up(count, divide_up(count, SEARCHED_RUNS));
        for (int i = 0; i < count; i += each) {
            launch_strips(fit, pairs + first + i, std::min(each, count - i), rules, reply.after<Split>(2 * i));
        }
    });
}

}  // namespace bonsai
