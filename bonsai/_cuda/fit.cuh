/* How a fit lies in device memory. */
#ifndef BONSAI_FIT_CUH
#define BONSAI_FIT_CUH

#include "runtime.cuh"

namespace bonsai {

constexpr int PANEL = 32; /* features that a block sums together, one to a shared-memory bank */
constexpr int STRIP = 4; /* features that a block scans, if there are few panels to scan */
constexpr int FEW_PANELS = 2; /* for each processor */
constexpr int DIVIDED_RUNS = 64, SEARCHED_RUNS = 40; /* that a launch's parameters describe */
constexpr int LEVEL_LINES = 8; /* bins of a panel that a block scores for an oblivious level, or 1 */

struct Bins {
    const uint8_t *columns; /* the caller's: (n_features, n_rows), one or two bytes each */
    uint8_t *rows;          /* the same again, as (n_rows, n_panels * PANEL) */
    int64_t n_rows;
    int n_features, n_panels;
    bool two_bytes;
    int32_t *count;      /* bins of each feature; the columns that pad the last panel have 2 */
    int64_t *first_line; /* a panel's histogram is one line of PANEL cells for each bin */
    uint16_t *ranks;     /* of every category in this tree; null if there are none */
    int64_t *first_rank; /* where a feature's start, or -1 if it is not categorical */

    /* Sparse bins take the place of the first two arrays. Their histograms are not in panels: each
     * feature has a run of lines in some lane, whose first cell is in `places`. */
    SparseRows sparse;
    int64_t *places;

    __host__ __device__ bool is_sparse() const { return sparse.starts != nullptr; }
    int item_size() const { return two_bytes ? 2 : 1; }
    __device__ int dense_at(int feature, int64_t row) const {
        int64_t index = feature * n_rows + row;
        return two_bytes ? ((const uint16_t *)columns)[index] : columns[index];
    }
    __device__ int sparse_at(int feature, int64_t row) const {
        int64_t low = sparse.starts[row], high = sparse.starts[row + 1];
        while (low < high) {
            int64_t middle = (low + high) / 2;
            int found = sparse.features[middle];
            if (found == feature) return sparse.usual[feature] ^ sparse.changes[middle];
            found < feature ? low = middle + 1 : high = middle;
        }
        return sparse.usual[feature];
    }
    __device__ int at(int feature, int64_t row) const {
        return is_sparse() ? sparse_at(feature, row) : dense_at(feature, row);
    }
    /* The cell of a feature's first bin. Its others follow a line apart. */
    __device__ int64_t place(int feature) const {
        return is_sparse() ? places[feature] : first_line[feature / PANEL] * PANEL + feature % PANEL;
    }
    __device__ bool is_ranked(int feature) const { return ranks && first_rank[feature] >= 0; }
    /* Where a stored bin stands in the order that splits refer to. */
    __device__ int rank_of(int feature, int bin) const {
        return is_ranked(feature) ? ranks[first_rank[feature] + bin] : bin;
    }
    __device__ int ranked_at(int feature, int64_t row) const {
        return rank_of(feature, at(feature, row));
    }
    /* The columns of a panel that are summed: a last one of few features has fewer. */
    __device__ int width(int panel) const {
        int n = n_features - panel * PANEL;
        return n > PANEL / 2 ? PANEL : n > PANEL / 4 ? PANEL / 2 : PANEL / 4;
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
    bool side;
    bool is_divided; /* by its best split already; see `divide_ahead` */
};

/* A block's share of a run. */
struct Piece {
    uint32_t begin, end;
    int owner, table;
};

inline int64_t count_pieces(int64_t rows, int64_t size) { return std::max<int64_t>(divide_up(rows, size), 1); }

/* Some runs, cut into equal pieces. They are a kernel's parameter, which saves a message. */
template <int MOST> struct Runs {
    int n;
    uint32_t first_piece[MOST + 1];
    Run runs[MOST];

    /* Its pieces have at most `size` rows. */
    void add(Run run, int64_t size) {
        first_piece[n + 1] = first_piece[n] + count_pieces(run.end - run.begin, size);
        runs[n++] = run;
    }
    __host__ __device__ uint32_t n_pieces() const { return first_piece[n]; }
    __device__ uint32_t pieces_of(int owner) const { return first_piece[owner + 1] - first_piece[owner]; }

    __device__ Piece piece(uint32_t index) const {
        int owner = 0;
        for (int step = 32; step; step /= 2) {
            if (owner + step < n && first_piece[owner + step] <= index) owner += step;
        }
        static_assert(MOST <= 64);
        Run run = runs[owner];
        uint32_t i = index - first_piece[owner], rows = run.end - run.begin, count = pieces_of(owner);
        uint32_t size = rows / count, longer = rows % count, begin = run.begin + i * size + min(i, longer);
        return {begin, begin + size + (i < longer), owner, 0};
    }
};

/* What the kernels work out for a tree before its root is searched. */
struct Opening {
    int64_t exponents[2][N_EXPONENTS]; /* zero between trees */
    Scale scales[2];
    uint64_t cursor;
    Sums total; /* a gradient and a hessian for each category follow it */

    __host__ __device__ int64_t *by_category() { return (int64_t *)(this + 1); }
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

    template <bool HESSIANS>
    __device__ Column<HESSIANS> column_of(int slot, const Bins &bins, int feature) const {
        int64_t cell = slot * n_cells + bins.place(feature);
        return {data + cell / PANEL * Column<HESSIANS>::LINE_BYTES, int(cell % PANEL)};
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

__device__ inline int leaf_of(const Bins &bins, const Step *tree, int64_t row) {
    Step step = tree[0];
    while (step.left >= 0) {
        int bin = bins.ranked_at(step.feature, row);
        step = tree[step.left + !bin_goes_left(bin, step.bin, step.also_left)];
    }
    return step.bin;
}

struct Fit {
    Problem problem; /* its pointers to the host are valid only within open_fit */
    int n_processors, shared_limit;
    DeviceMemory memory;
    Queue queue;

    /* For the whole fit. */
    Bins bins;
    int n_targets, most_bins, n_slots, n_accumulators;
    std::vector<int32_t> n_bins; /* by column of every panel */
    std::vector<int64_t> first_category;
    std::vector<uint8_t> usable; /* see `Problem`; empty for dense bins */
    int8_t *monotone;
    const double *targets;
    double *scores, *gradients, *hessians, *factors;
    int64_t *copies, *integers;
    double *sketch; /* a shared tree's gradients, then its hessians; or null */
    uint8_t *selection, *shown;
    Entries storage[2];
    Histograms slots;        /* cumulative over bins */
    Histograms accumulators; /* not cumulative, and zero between launches */
    int *arrivals;           /* blocks done with each part of an accumulator; zero likewise */
    uint64_t *cursors;       /* of the runs that a launch divides; zero likewise */
    Opening *opening;
    int32_t *categorical;    /* those features */
    int n_categorical;
    double *level_gains;
    Split *candidates;
    Split *winners; /* what the last launch of a search replied */
    const void *prepared; /* the last kernel to be allowed its shared memory */

    /* For a round. */
    bool unit_hessians, selects, hides;

    /* For a tree. */
    RowGradients row_gradients;
    std::vector<int64_t> root_sums; /* of this engine's rows: an `Opening` from its total on */
    int64_t row_hess; /* of every row, or 0 if they differ */
    Entries entries[2];
    std::vector<uint8_t> features; /* a flag for each column of every panel */
    std::vector<int32_t> panels;   /* those that hold a flagged feature */
    uint8_t *sent_features;        /* those of sparse bins, which are too many to send each time */
    int32_t *listed;               /* likewise the flagged ones; see sparse.cu */
    int n_listed, n_listed_first;
    std::vector<int64_t> first_cell; /* see `Engine`; by column of every panel, and then the end */
    std::vector<Run> runs;         /* by node */
    std::vector<Step> tree;
    bool knows_leaves; /* `idle_leaves` has every row's, which spares the scores a walk of the tree */

    int64_t rows_of(int node) const { return runs[node].end - runs[node].begin; }
    int n_strips() const { return divide_up(bins.n_features, STRIP); }
    int level_lines() const { return bins.n_panels * most_bins <= 8 * n_processors ? 1 : LEVEL_LINES; }
    int level_blocks() const { return divide_up(most_bins, level_lines()); }
    const uint8_t *selected() const { return selects ? selection : nullptr; }

    void allow_shared(const void *kernel, int bytes) {
        if (prepared == kernel) return;
        CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
        prepared = kernel;
    }

    RowGradients derivatives_of(int output) const {
        int64_t first = output * bins.n_rows;
        return {gradients + first, unit_hessians ? nullptr : hessians + first, factors, copies};
    }

    /* Between trees the entries are not needed. A side's three arrays lie one after another. */
    int32_t *idle_leaves() const { return storage[0].g; }
    uint64_t *idle_keys() const { return (uint64_t *)storage[1].row; }
};

/* Upload what `sent_features` and `listed` hold for a tree. */
void list_features(Fit *fit);

/* Queue the summing of the selected rows by category, into the `Opening` that has their scales. */
void launch_category_sums(Fit *fit);

/* Queue the dividing of searched nodes by their `winners`, which the host has yet to hear. */
void divide_ahead(Fit *fit, const Siblings *pairs, int n);

/* Queue the writing of each row's leaf in the finished tree, and return where. */
const int32_t *list_leaves(Fit *fit);

/* Cut a run into equal pieces of at most `size` rows, and return their number. */
inline int cut_run(Run run, int64_t size, int owner, int table, std::vector<Piece> *pieces) {
    int64_t rows = run.end - run.begin, n = count_pieces(rows, size);
    for (int64_t i = 0; i < n; i++) {
        pieces->push_back({uint32_t(run.begin + i * rows / n),
                           uint32_t(run.begin + (i + 1) * rows / n), owner, table});
    }
    return n;
}

}  // namespace bonsai

#endif
