/* Summing rows into histograms.
 *
 * A block sums a piece of a node's rows over one panel, in 32-bit tables in shared memory. If that
 * is the whole node it scans them where they are. Otherwise it adds them to the node's 64-bit
 * accumulator, and the last block to do so scans that.
 *
 * The tables are by stored bin. A category's sums move to its rank on their way to the accumulator,
 * so a panel with a categorical feature always takes that way. */
#include "scan.cuh"

namespace bonsai {
namespace {

constexpr int TABLE_CELLS = 256 * PANEL;
enum Table { G_TABLE, N_TABLE, H_TABLE };

/* Two threads share a row, so that a warp loads whole 32-byte sectors. */
constexpr int HALF = PANEL / 2, ROWS_AT_ONCE = BUILD_THREADS / 2, ROWS_IN_FLIGHT = 4;

/* No cell overflows: a thread adds at most BUDGET to it before its warp next inspects it, and an
 * inspection leaves it under FULL. So it stays under FULL + ROWS_AT_ONCE * BUDGET = 2^31. */
constexpr int32_t FULL = 1 << 30, BUDGET = FULL / ROWS_AT_ONCE;

/* Merging a piece's tables costs about as much as summing this many rows. */
constexpr int64_t LEAST_PIECE = 4096;
constexpr int PIECES_PER_PROCESSOR = 8;

template <bool HESSIANS> struct SharedColumn {
    const int32_t *cells;

    __device__ Sums get(int bin) const {
        const int32_t *cell = cells + bin * PANEL;
        return {cell[0], HESSIANS ? cell[H_TABLE * TABLE_CELLS] : 0, cell[N_TABLE * TABLE_CELLS]};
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

/* N_TABLES is 2 or 3 for all the sums at once, 1 where shared memory holds only the piece's own
 * table, and 0 for two-byte bins, whose rows all go straight to the accumulator. */
template <bool HESSIANS, int N_TABLES> struct Builder {
    const Batch &batch;
    Piece piece;
    int panel;
    int32_t *tables;
    bool spilled;

    __device__ int kind_of(int table) const { return N_TABLES == 1 ? piece.table : table; }

    __device__ Column<HESSIANS> accumulator(int lane) const {
        return batch.accumulators.column<HESSIANS>(piece.owner, batch.bins, panel, lane);
    }

    __device__ int rank_of(int lane, int bin) const {
        return batch.bins.rank_of(panel * PANEL + lane, bin);
    }

    __device__ void add_large_row(uint32_t row) {
        Sums sums = batch.row_gradients.rounded(row);
        spilled = true;
#pragma unroll 1
        for (int lane = threadIdx.x % 2; lane < PANEL; lane += 2) {
            int feature = panel * PANEL + lane;
            if (feature >= batch.bins.n_features) break;
            int bin = batch.bins.ranked_at(feature, row);
            auto column = accumulator(lane);
            add_to_column(column, G_TABLE, bin, sums.g);
            add_to_column(column, N_TABLE, bin, 1);
            if (HESSIANS) add_to_column(column, H_TABLE, bin, sums.h);
        }
    }

    /* The warp moves the cells that have grown large to the accumulator. */
    __device__ void inspect() {
        int height = batch.bins.height(panel);
        __syncwarp();
#pragma unroll 1
        for (int table = 0; table < N_TABLES; table += 2) {
#pragma unroll 1
            for (int bin = 0; bin < height; bin++) {
                int32_t *cell = tables + table * TABLE_CELLS + bin * PANEL + lane_index();
                if (abs(atomicOr(cell, 0)) < FULL) continue;
                add_to_column(accumulator(lane_index()), kind_of(table), rank_of(lane_index(), bin),
                              atomicExch(cell, 0));
                spilled = true;
            }
        }
        __syncwarp();
    }

    /* At step k a thread takes feature k ^ pair of its half, so no two lanes share a bank. */
    __device__ void add_row(uint4 bytes, int32_t g, int32_t h) const {
        int pair = lane_index() / 2;
        if (pair & 8) bytes = {bytes.z, bytes.w, bytes.x, bytes.y};
        if (pair & 4) bytes = {bytes.y, bytes.x, bytes.w, bytes.z};
        uint32_t words[4] = {bytes.x, bytes.y, bytes.z, bytes.w};
        int32_t first = kind_of(0) == G_TABLE ? g : kind_of(0) == N_TABLE ? 1 : h;
        int own = threadIdx.x % 2 * HALF + pair;
#pragma unroll
        for (int k = 0; k < HALF; k++) {
            int bin = __byte_perm(words[k / 4], 0, 0x4440 | ((k ^ pair) & 3));
            int32_t *cell = tables + bin * PANEL + (own ^ k);
            atomicAdd(cell, first);
            if (N_TABLES > 1) atomicAdd(cell + N_TABLE * TABLE_CELLS, 1);
            if (N_TABLES > 2) atomicAdd(cell + H_TABLE * TABLE_CELLS, h);
        }
    }

    __device__ void add_rows(Entries entries) {
        const uint8_t *half = batch.bins.rows + panel * PANEL + threadIdx.x % 2 * HALF;
        int64_t stride = batch.bins.n_panels * PANEL;
        int32_t spent = 0;
        for (uint32_t start = piece.begin; start < piece.end; start += ROWS_AT_ONCE * ROWS_IN_FLIGHT) {
            uint4 bytes[ROWS_IN_FLIGHT];
            int32_t g[ROWS_IN_FLIGHT], h[ROWS_IN_FLIGHT];
#pragma unroll
            for (int i = 0; i < ROWS_IN_FLIGHT; i++) {
                uint32_t at = min(start + i * ROWS_AT_ONCE + threadIdx.x / 2, piece.end - 1);
                g[i] = __ldg(entries.g + at), h[i] = HESSIANS ? __ldg(entries.h + at) : 0;
                bytes[i] = __ldg((const uint4 *)(half + __ldg(entries.row + at) * stride));
            }
#pragma unroll
            for (int i = 0; i < ROWS_IN_FLIGHT; i++) {
                uint32_t at = start + i * ROWS_AT_ONCE + threadIdx.x / 2;
                int32_t size = max(abs(g[i]), h[i]);
                bool is_small = at < piece.end && size <= batch.row_limit;
                if (!is_small) size = 0;
                if (__any_sync(ALL_LANES, spent + size > BUDGET)) inspect(), spent = 0;
                spent += size;
                if (is_small) {
                    add_row(bytes[i], g[i], h[i]);
                } else if (at < piece.end && piece.table == G_TABLE) {
                    add_large_row(entries.row[at]);
                }
            }
        }
    }

    __device__ void merge() const {
        auto column = accumulator(lane_index());
        int height = batch.bins.height(panel);
        for (int table = 0; table < N_TABLES; table++) {
            for (int bin = warp_index(); bin < height; bin += BUILD_WARPS) {
                int32_t value = tables[table * TABLE_CELLS + bin * PANEL + lane_index()];
                if (value) add_to_column(column, kind_of(table), rank_of(lane_index(), bin), value);
            }
        }
    }
};

template <bool HESSIANS, int N_TABLES>
__global__ void __launch_bounds__(BUILD_THREADS, 2) build_panels(const __grid_constant__ Batch batch) {
    extern __shared__ uint4 shared[];
    __shared__ Stretches stretches;
    __shared__ PlacedSiblings placed;
    __shared__ bool is_last;
    int position = blockIdx.x % batch.n_panels, panel = batch.panels[position];
    Piece piece = batch.pieces[blockIdx.x / batch.n_panels];
    if (threadIdx.x < sizeof(placed) / 8) {
        ((uint64_t *)&placed)[threadIdx.x] = ((const uint64_t *)&batch.pairs[piece.owner])[threadIdx.x];
    }
    for (int i = threadIdx.x; i < N_TABLES * TABLE_CELLS / 4; i += BUILD_THREADS) shared[i] = {};
    __syncthreads();

    Builder<HESSIANS, N_TABLES> builder = {batch, piece, panel, (int32_t *)shared, false};
    Entries entries = batch.entries[placed.side];
    if (N_TABLES) {
        builder.add_rows(entries);
    } else {
        for (uint32_t at = piece.begin + threadIdx.x / 2; at < piece.end; at += ROWS_AT_ONCE) {
            builder.add_large_row(entries.row[at]);
        }
    }

    Split *candidates = batch.candidates + 2 * piece.owner * batch.n_panels + position;
    bool accumulates = builder.spilled || !batch.candidates ||
                       batch.bins.is_ranked(panel * PANEL + lane_index());
    if (!__syncthreads_or(accumulates) && N_TABLES > 1 && placed.n_pieces == 1) {
        SharedColumn<HESSIANS> column = {builder.tables + lane_index()};
        finish_panel<HESSIANS>(batch, placed.pair, panel, column, stretches, candidates);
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
    if (is_last) {
        finish_accumulator<HESSIANS>(batch, placed.pair, piece.owner, panel, stretches, candidates);
    }
}

int count_tables(const Fit *fit) {
    if (fit->bins.two_bytes) return 0;
    int n_sums = fit->row_hess ? 2 : 3;
    size_t needed = n_sums * TABLE_CELLS * sizeof(int32_t) + sizeof(Stretches) + 2048;
    return fit->problem.one_table || needed > (size_t)fit->shared_limit ? 1 : n_sums;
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
    Batch batch = {queue.send(pairs), nullptr, queue.send(fit->panels), (int)fit->panels.size(),
                   queue.send(fit->features), fit->monotone, rules ? *rules : Rules{}, fit->bins,
                   fit->row_gradients, {fit->entries[0], fit->entries[1]}, fit->slots,
                   fit->accumulators, fit->row_hess, fit->arrivals,
                   fit->problem.wide_sums ? -1 : BUDGET, fit->candidates};
    if (!rules) batch.bins.ranks = nullptr, batch.candidates = nullptr;
    return batch;
}

void launch_build(Fit *fit, const Siblings *pairs, int n, const Rules *rules) {
    int n_panels = fit->panels.size(), n_tables = count_tables(fit);
    int n_passes = n_tables != 1 ? 1 : fit->row_hess ? 2 : 3;
    int64_t rows = 0;
    for (int i = 0; i < n; i++) {
        rows += fit->runs[pairs[i].built.node].end - fit->runs[pairs[i].built.node].begin;
    }
    int64_t size = rows * n_panels / (PIECES_PER_PROCESSOR * fit->n_processors);

    std::vector<PlacedSiblings> placed;
    std::vector<Piece> pieces;
    for (int i = 0; i < n; i++) {
        Run run = fit->runs[pairs[i].built.node];
        placed.push_back({pairs[i], run.side, 0});
        for (int pass = 0; pass < n_passes; pass++) {
            placed[i].n_pieces += cut_run(run, std::max(size, LEAST_PIECE), i, pass, &pieces);
        }
    }
    /* Long pieces first, so that the launch does not end on one. */
    std::stable_sort(pieces.begin(), pieces.end(), [](const Piece &a, const Piece &b) {
        return (a.end - a.begin) / 256 > (b.end - b.begin) / 256;
    });

    Batch batch = send_batch(fit, std::move(placed), rules);
    batch.pieces = fit->queue.send(pieces);
    void (*kernels[2][3])(Batch) = {
        {build_panels<false, 0>, build_panels<false, 1>, build_panels<false, 2>},
        {build_panels<true, 0>, build_panels<true, 1>, build_panels<true, 3>}};
    auto kernel = kernels[!fit->row_hess][std::min(n_tables, 2)];
    int shared = n_tables * TABLE_CELLS * sizeof(int32_t);
    CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared));
    fit->queue.launch(kernel, pieces.size() * n_panels, BUILD_THREADS, shared, batch);
}

void search_in_batches(Fit *fit, Siblings *pairs, int n, std::function<void(int, int)> launch) {
    bool scans = std::any_of(pairs, pairs + n, [](const Siblings &pair) {
        return pair.built.scan || (pair.subtracted.node >= 0 && pair.subtracted.scan);
    });
    Split *results = scans ? fit->queue.zeros<Split>(2 * n) : nullptr;
    for (int first = 0; first < n; first += fit->n_accumulators) {
        int count = std::min(n - first, fit->n_accumulators);
        launch(first, count);
        if (!scans) continue;
        fit->queue.launch(pick_best, 2 * count, 32, 0, fit->candidates, (int)fit->panels.size(),
                          results + 2 * first);
    }
    if (!scans) return;
    const Split *found = fit->queue.fetch(results, 2 * n);
    for (int i = 0; i < n; i++) {
        keep_better(&pairs[i].built.best, &found[2 * i]);
        if (pairs[i].subtracted.node >= 0) keep_better(&pairs[i].subtracted.best, &found[2 * i + 1]);
    }
}

void search(Fit *fit, Siblings *pairs, int n, const Rules *rules) {
    OnDevice current(fit->queue.device);
    search_in_batches(fit, pairs, n, [&](int first, int count) {
        launch_build(fit, pairs + first, count, rules);
    });
}

}  // namespace bonsai
