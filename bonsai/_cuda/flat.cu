/* Building and scanning as separate steps, with flat histograms on the host between them.
 *
 * A block moves one panel of one node between its accumulator and the flat layout of `Engine`. */
#include "scan.cuh"

namespace bonsai {
namespace {

struct Flat {
    int64_t *words;            /* the histograms of a batch, one after another */
    const int64_t *first_cell; /* by column of every panel */
    int64_t n_cells;           /* of one histogram */
    Packing packing;

    __device__ int n_bins(int feature) const { return first_cell[feature + 1] - first_cell[feature]; }
    __device__ int64_t *cell(int owner, int feature, int bin) const {
        return words + (owner * n_cells + first_cell[feature] + bin) * packing.words;
    }
};

template <bool HESSIANS>
__global__ void flatten(Histograms accumulators, Bins bins, const int32_t *panels, int n_panels,
                        int64_t row_hess, Flat flat) {
    int owner = blockIdx.x / n_panels, panel = panels[blockIdx.x % n_panels];
    int feature = panel * PANEL + lane_index();
    auto column = accumulators.column<HESSIANS>(owner, bins, panel, lane_index());
    for (int bin = warp_index(); bin < bins.height(panel); bin += BUILD_WARPS) {
        if (bin < flat.n_bins(feature)) {
            pack_cell(flat.cell(owner, feature, bin), with_hessian<HESSIANS>(column.get(bin), row_hess),
                      flat.packing.count_bits, flat.packing.words);
        }
        column.set(bin, {0, 0, 0});
    }
}

template <bool HESSIANS>
__global__ void __launch_bounds__(BUILD_THREADS)
    scan_flat(const __grid_constant__ Batch batch, Flat flat) {
    __shared__ Stretches stretches;
    int owner = blockIdx.x / batch.n_panels, position = blockIdx.x % batch.n_panels;
    int panel = batch.panels[position], feature = panel * PANEL + lane_index();
    auto column = batch.accumulators.column<HESSIANS>(owner, batch.bins, panel, lane_index());
    for (int bin = warp_index(); bin < flat.n_bins(feature); bin += BUILD_WARPS) {
        Sums sums = unpack_cell(flat.cell(owner, feature, bin), flat.packing, flat.packing.words);
        int rank = batch.bins.rank_of(feature, bin); /* which several categories may share */
        add_atomically(column, rank, sums);
    }
    __threadfence();
    __syncthreads();
    finish_accumulator<HESSIANS>(batch, batch.pairs[owner].pair, owner, part_of(batch, owner, position), stretches);
}

}  // namespace

void build_histograms(Fit *fit, const Siblings *pairs, int n, Packing packing, int64_t *flat) {
    OnDevice current(fit->queue.device);
    Queue &queue = fit->queue;
    int64_t n_cells = fit->first_cell.back(), size = n_cells * packing.words;
    int n_panels = fit->panels.size();
    int64_t *words = queue.zeros<int64_t>(n * size);
    const int64_t *first_cell = queue.send(fit->first_cell);
    for (int first = 0; first < n; first += fit->n_accumulators) {
        int count = std::min(n - first, fit->n_accumulators);
        launch_build(fit, pairs + first, count, nullptr);
        queue.launch(fit->row_hess ? flatten<false> : flatten<true>, count * n_panels, BUILD_THREADS,
                     0, fit->accumulators, fit->bins, queue.send(fit->panels), n_panels,
                     fit->row_hess, Flat{words + first * size, first_cell, n_cells, packing});
    }
    queue.fetch_into(flat, words, n * size);
}

void scan_histograms(Fit *fit, Siblings *pairs, int n, Packing packing, const int64_t *flat,
                     const Rules *rules) {
    OnDevice current(fit->queue.device);
    Queue &queue = fit->queue;
    int64_t n_cells = fit->first_cell.back(), size = n_cells * packing.words;
    int64_t *words = queue.send(flat, n * size);
    const int64_t *first_cell = queue.send(fit->first_cell);
    search_in_batches(fit, pairs, n, [&](int first, int count, Reply reply) {
        std::vector<PlacedSiblings> placed;
        for (int i = first; i < first + count; i++) placed.push_back({pairs[i], 0, 0});
        queue.launch(fit->row_hess ? scan_flat<false> : scan_flat<true>, count * fit->panels.size(),
                     BUILD_THREADS, 0, send_batch(fit, std::move(placed), rules),
                     Flat{words + first * size, first_cell, n_cells, packing});
        reply_with_best(fit, count, fit->panels.size(), reply);
    });
}

}  // namespace bonsai
