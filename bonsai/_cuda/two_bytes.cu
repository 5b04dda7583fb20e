/* Summing and scanning two-byte bins, of which a whole panel's do not fit in shared memory.
 *
 * A block sums a piece of a node's rows over a band of a few features, a thread to a value. It adds
 * its 32-bit tables to the node's accumulator, which a second kernel scans. */
#include <utility>

#include "scan.cuh"

namespace bonsai {
namespace {

constexpr int WIDEST_BAND = 8, VALUES_IN_FLIGHT = 8;
constexpr int MOST_TABLE_BYTES = 99 << 10; /* the most of an A10; two blocks share a processor of an H100 */
constexpr int64_t LEAST_PIECE = 2048;

/* A band has `width` features. Their bins from `height` on go straight to the accumulator. */
struct Band {
    int width, height;

    __host__ __device__ int n_cells() const { return width * height; }
};

/* What a cell loses by wrapping around goes to the 64-bit sum, which `locate` finds. */
template <class Locate> __device__ void add_with_carry(int32_t *cell, int32_t value, Locate locate) {
    int64_t sum = (int64_t)atomicAdd(cell, value) + value;
    if (sum != (int32_t)sum) add_atomically(locate(), sum - (int32_t)sum);
}

template <bool HESSIANS>
__global__ void __launch_bounds__(BUILD_THREADS, 2) sum_bands(const __grid_constant__ Batch batch, Band band) {
    extern __shared__ uint4 shared[];
    const Bins &bins = batch.bins;
    int each = PANEL / band.width, index = blockIdx.x % (batch.n_panels * each);
    int panel = batch.panels[index / each], first = panel * PANEL + index % each * band.width;
    if (first >= bins.n_features) return;
    int32_t *counts = (int32_t *)shared, *gs = counts + band.n_cells(), *hs = gs + band.n_cells();
    for (int i = threadIdx.x; i < (2 + HESSIANS) * band.n_cells(); i += BUILD_THREADS) counts[i] = 0;
    __syncthreads();

    Piece piece = batch.pieces[blockIdx.x / (batch.n_panels * each)];
    Entries entries = batch.entries[batch.pairs[piece.owner].side];
    int own = threadIdx.x % band.width, feature = first + own, at_once = BUILD_THREADS / band.width;
    auto column = batch.accumulators.column<HESSIANS>(piece.owner, bins, panel, feature % PANEL);
    auto add_to_accumulator = [&](int bin, Sums sums) { add_atomically(column, bins.rank_of(feature, bin), sums); };

    const uint16_t *values = (const uint16_t *)bins.rows + feature;
    uint32_t end = feature < bins.n_features ? piece.end : 0;
    for (uint32_t start = piece.begin + threadIdx.x / band.width; start < end;
         start += at_once * VALUES_IN_FLIGHT) {
        int32_t bin[VALUES_IN_FLIGHT], g[VALUES_IN_FLIGHT], h[VALUES_IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < VALUES_IN_FLIGHT; i++) {
            uint32_t at = min(start + i * at_once, end - 1);
            g[i] = __ldg(entries.g + at), h[i] = HESSIANS ? __ldg(entries.h + at) : 0;
            bin[i] = __ldg(values + __ldg(entries.row + at) * (int64_t)bins.n_panels * PANEL);
        }
#pragma unroll
        for (int i = 0; i < VALUES_IN_FLIGHT; i++) {
            uint32_t at = start + i * at_once;
            if (at >= end) break;
            if (bin[i] >= band.height || max(abs(g[i]), h[i]) > batch.row_limit) {
                add_to_accumulator(bin[i], batch.row_gradients.rounded(entries.row[at]));
                continue;
            }
            int cell = bin[i] * band.width + own;
            atomicAdd(counts + cell, 1);
            add_with_carry(gs + cell, g[i], [&] { return column.g(bins.rank_of(feature, bin[i])); });
            if (!HESSIANS) continue;
            add_with_carry(hs + cell, h[i], [&] { return column.h(bins.rank_of(feature, bin[i])); });
        }
    }
    __syncthreads();
    for (int cell = threadIdx.x; cell < band.n_cells(); cell += BUILD_THREADS) {
        if (counts[cell]) add_to_accumulator(cell / band.width, {gs[cell], HESSIANS ? hs[cell] : 0, counts[cell]});
    }
}

template <bool HESSIANS>
__global__ void __launch_bounds__(BUILD_THREADS, 2) scan_panels(const __grid_constant__ Batch batch) {
    __shared__ Stretches stretches;
    __shared__ PlacedSiblings placed;
    int owner = blockIdx.x / batch.n_panels, position = blockIdx.x % batch.n_panels;
    copy_to_shared(batch.pairs[owner], placed);
    __syncthreads();
    finish_accumulator<HESSIANS>(batch, placed.pair, owner, part_of(batch, owner, position), stretches);
}

}  // namespace

int launch_two_bytes(Fit *fit, const Siblings *pairs, int n, const Rules *rules) {
    int room = std::min(fit->shared_limit, MOST_TABLE_BYTES), cell_bytes = fit->row_hess ? 8 : 12;
    Band band = {WIDEST_BAND, std::min(fit->most_bins, room / cell_bytes)};
    while (band.n_cells() * cell_bytes > room) band.width /= 2;

    /* Aim at four working blocks for each processor, allowing for each run's last piece. */
    int64_t n_panels = fit->panels.size(), rows = 0, most = 4 * fit->n_processors;
    int64_t n_bands = divide_up(std::min<int64_t>(fit->bins.n_features, n_panels * PANEL), band.width);
    for (int i = 0; i < n; i++) rows += fit->rows_of(pairs[i].built.node);
    int64_t size = std::max(rows * n_bands / std::max(most - n * n_bands, most / 2), LEAST_PIECE);

    std::vector<PlacedSiblings> placed;
    std::vector<Piece> pieces;
    for (int i = 0; i < n; i++) {
        Run run = fit->runs[pairs[i].built.node];
        placed.push_back({pairs[i], run.side, cut_run(run, size, i, 0, &pieces)});
    }
    Batch batch = send_batch(fit, std::move(placed), rules);
    batch.pieces = fit->queue.send(pieces);
    auto sum = fit->row_hess ? sum_bands<false> : sum_bands<true>;
    fit->allow_shared((const void *)sum, room);
    int64_t blocks = pieces.size() * n_panels * (PANEL / band.width);
    fit->queue.launch(sum, blocks, BUILD_THREADS, band.n_cells() * cell_bytes, batch, band);
    auto scan = fit->row_hess ? scan_panels<false> : scan_panels<true>;
    if (rules) fit->queue.launch(scan, n * n_panels, BUILD_THREADS, 0, batch);
    return n_panels;
}

}  // namespace bonsai
