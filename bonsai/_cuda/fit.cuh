/* How a fit lies in device memory. */
#ifndef BONSAI_FIT_CUH
#define BONSAI_FIT_CUH

#include "runtime.cuh"

namespace bonsai {

constexpr int PANEL = 32; /* features that a block sums together, one to a shared-memory bank */
constexpr int LEVEL_LINES = 8; /* bins of a panel that a block scores for an oblivious level */

struct Bins {
    const uint8_t *columns; /* the caller's: (n_features, n_rows), one or two bytes each */
    uint8_t *rows;          /* one-byte bins again, as (n_rows, n_panels * PANEL) */
    int64_t n_rows;
    int n_features, n_panels;
    bool two_bytes;
    int32_t *count;      /* bins of each feature; the columns that pad the last panel have 2 */
    int64_t *first_line; /* a panel's histogram is one line of PANEL cells for each bin */
    uint16_t *ranks;     /* of every category in this tree; null if there are none */
    int64_t *first_rank; /* where a feature's start, or -1 if it is not categorical */

    __device__ int at(int feature, int64_t row) const {
        int64_t index = feature * n_rows + row;
        return two_bytes ? ((const uint16_t *)columns)[index] : columns[index];
    }
    __device__ bool is_ranked(int feature) const { return ranks && first_rank[feature] >= 0; }
    /* Where a stored bin stands in the order that splits refer to. */
    __device__ int rank_of(int feature, int bin) const {
        return is_ranked(feature) ? ranks[first_rank[feature] + bin] : bin;
    }
    __device__ int ranked_at(int feature, int64_t row) const {
        return rank_of(feature, at(feature, row));
    }
    __device__ int height(int panel) const { return first_line[panel + 1] - first_line[panel]; }
};

/* One output's derivatives, and the rule that rounds them. `h` and the weights may be null. */
struct RowGradients {
    const double *g, *h, *factors;
    const int64_t *copies;
    double g_unit, h_unit;

    __device__ double weighted(const double *values, int64_t row) const {
        double value = values ? values[row] : 1.0;
        return factors ? value * factors[row] : value;
    }
    __device__ Sums rounded(int64_t row) const {
        int64_t times = copies ? copies[row] : 1;
        return {times * round_gradient(weighted(g, row), g_unit),
                times * round_hessian(weighted(h, row), h_unit), 1};
    }
};

/* Rows in node order, each with its rounded derivatives, so that histograms read those in
 * sequence. A row whose derivatives do not fit has g == OVERSIZED, and is rounded again when needed. */
struct Entries {
    uint32_t *row;
    int32_t *g, *h; /* h is null when every row has the same hessian */
};
constexpr int32_t OVERSIZED = INT32_MAX;

/* Children divide their parent's stretch, in the other of two `Entries`. */
struct Run {
    uint32_t begin, end;
    int side;
};

/* A block's share of a run. */
struct Piece {
    uint32_t begin, end;
    int owner, table;
};

/* One panel of one histogram, as a thread sees it: the bins of its own lane's feature. A line
 * holds the gradients of PANEL cells, then their counts, then their hessians.
 *
 * Without HESSIANS every row has the same one. None is then stored, and `get` leaves it 0. */
template <bool HESSIANS> struct Column {
    static constexpr int LINE_BYTES = PANEL * (HESSIANS ? 20 : 12);
    char *lines;
    int lane;

    __device__ int64_t *g(int bin) const { return (int64_t *)(lines + bin * LINE_BYTES) + lane; }
    __device__ int32_t *n(int bin) const { return (int32_t *)(g(bin) - lane + PANEL) + lane; }
    __device__ int64_t *h(int bin) const { return g(bin) + PANEL + PANEL / 2; }

    /* Reads bypass the first-level cache: another block of the same launch may have written. */
    __device__ Sums get(int bin) const {
        return {__ldcg(g(bin)), HESSIANS ? __ldcg(h(bin)) : 0, __ldcg(n(bin))};
    }
    __device__ void set(int bin, Sums sums) const {
        *g(bin) = sums.g, *n(bin) = (int32_t)sums.n;
        if (HESSIANS) *h(bin) = sums.h;
    }
};

struct Histograms {
    static constexpr int CELL_BYTES = Column<true>::LINE_BYTES / PANEL;
    char *data;
    int64_t n_cells;

    template <bool HESSIANS>
    __device__ Column<HESSIANS> column(int slot, const Bins &bins, int panel, int lane) const {
        int64_t line = slot * (n_cells / PANEL) + bins.first_line[panel];
        return {data + line * Column<HESSIANS>::LINE_BYTES, lane};
    }
};

/* Restore the hessian of sums that came from a `Column`. */
template <bool HESSIANS> __device__ Sums with_hessian(Sums sums, int64_t row_hess) {
    return {sums.g, HESSIANS ? sums.h : (int32_t)sums.n * row_hess, (int32_t)sums.n};
}

__device__ inline bool step_goes_left(const Step &step, const uint32_t *sets, int bin) {
    if (step.bin < 0) return sets[~step.bin + bin / 32] >> bin % 32 & 1;
    return bin_goes_left(bin, step.bin, step.also_left);
}

struct Fit {
    Problem problem; /* its pointers are not kept */
    int n_processors, shared_limit;
    DeviceMemory memory;
    Queue queue;

    /* For the whole fit. */
    Bins bins;
    int n_targets, most_bins, n_slots, n_accumulators;
    std::vector<int32_t> n_bins; /* by column of every panel */
    std::vector<int64_t> first_category;
    int8_t *monotone;
    const double *targets;
    double *scores, *gradients, *hessians, *factors;
    int64_t *copies, *integers;
    uint8_t *selection;
    Entries storage[2];
    Histograms slots;        /* cumulative over bins */
    Histograms accumulators; /* not cumulative, and zero between launches */
    int *arrivals;           /* blocks done with each panel of an accumulator; zero likewise */
    double *level_gains;
    Split *candidates;

    /* For a round. */
    bool unit_hessians, selects;

    /* For a tree. */
    RowGradients row_gradients;
    Sums root; /* of this engine's rows */
    int64_t row_hess; /* of every row, or 0 if they differ */
    Entries entries[2];
    std::vector<uint8_t> features; /* a flag for each column of every panel */
    std::vector<int32_t> panels;   /* those that hold a flagged feature */
    std::vector<int64_t> first_cell; /* see `Engine`; by column of every panel, and then the end */
    std::vector<Run> runs;         /* by node */
    std::vector<Step> tree;

    int level_blocks() const { return divide_up(most_bins, LEVEL_LINES); }
};

/* Cut a run into equal pieces of at most `size` rows, and return their number. */
inline int cut_run(Run run, int64_t size, int owner, int table, std::vector<Piece> *pieces) {
    int64_t rows = run.end - run.begin, n = std::max<int64_t>(divide_up(rows, size), 1);
    for (int64_t i = 0; i < n; i++) {
        pieces->push_back({uint32_t(run.begin + i * rows / n),
                           uint32_t(run.begin + (i + 1) * rows / n), owner, table});
    }
    return n;
}

}  // namespace bonsai

#endif
