/* What the binding sees of the device: matrices, forests, and the steps of `Engine` on a fit.
 *
 * A step of a fit or a queue returns as soon as its kernels are queued, unless it has something to
 * tell the host. Everything else returns when it is done.
 * A failure throws std::bad_alloc or std::runtime_error, with a message for the user. */
#ifndef BONSAI_DEVICE_H
#define BONSAI_DEVICE_H

#include <string>

#include "cells.h"
#include "cox.h"
#include "fixed_point.h"
#include "losses.h"
#include "ranking.h"
#include "splits.h"

namespace bonsai {

struct Fit;
class OnDevice;
class Queue;

/* Some rows of a matrix, on the host or a device. */
struct View {
    char *data;
    int64_t n_rows, n_features;
    int64_t row_stride, feature_stride; /* in bytes */
    int item_size;
    int device;          /* -1 for the host */
    const int64_t *rows; /* the stored row of each row, in host memory; or null */
};

enum Change { COPY, HIDE_MISSING, BIN };

/* What becomes of values on their way to a device. Hiding writes the NaN that sorts last. */
struct Coding {
    Change change;
    double missing, rounded_missing;
    const double *edges; /* see `BinMapper` */
    const int64_t *first_edge;
};

/* A host table that no strides describe. Several threads have it fill parts of itself into packed
 * columns of floats, of the size that each feature needs. */
struct Reader {
    const void *table;
    void (*read)(const void *table, int64_t first_row, int64_t first_feature, View part);
    const uint8_t *sizes;
};

/* Of the whole process. */
struct Traffic {
    int64_t bytes_up, bytes_down, waits;
    int64_t allocations; /* not yet released */
};

int count_devices(std::string *reason);
int compute_capability(int device); /* such as 75 */
int least_capability() noexcept;    /* that this build has code for */
int device_holding(const void *data); /* -1 if no GPU can read it */
Traffic traffic() noexcept;
char *allocate(int device, int64_t size);
void release(int device, char *data) noexcept;
void wait_for_stream(int device, uintptr_t stream);
/* Make a device current for other libraries, until the result is passed to `leave_device`. */
OnDevice *enter_device(int device);
void leave_device(OnDevice *entered) noexcept;
Queue *open_queue(int device);
void close_queue(Queue *queue) noexcept;
void wait_for_queue(Queue *queue);

/* One of the two is on a device, or both are on the same. `chunk_bytes` may be 0, for the usual. */
void transfer(View from, View to, Coding coding, int n_threads, int64_t chunk_bytes,
              const Reader *reader = nullptr);

/* Write `n_bins` cuts for each packed column, of which the first `counts` are real. The rows'
 * `weights` are on the host, or null. For `thins`, see `thinned_bins`. */
void find_cuts(View columns, const int64_t *weights, int n_bins, bool thins, double *cuts,
               int64_t *counts);

/* A node of a dense tree, or a level of an oblivious one. A leaf has left == -1 and its index in
 * `bin`. A negative `bin` is the complement of where a set starts: a bit for each bin that goes left. */
struct alignas(16) Step {
    int32_t left, feature, bin, also_left;
};

/* An oblivious tree's levels are followed by one leaf of index 0. */
struct Tree {
    int64_t first_step, first_leaf;
    int32_t depth, oblivious;
};

/* Host arrays. */
struct Forest {
    const Step *steps;
    const Tree *trees;
    const uint32_t *sets;
    const double *values;
    int64_t n_steps, n_words, n_leaves;
    int n_trees, n_outputs;
};

/* Host arrays; see `Explainer`. */
struct Weighing {
    const double *covers, *points;
    const int64_t *first_node, *first_point, *n_points;
};
constexpr int MOST_EXPLAINED_DEPTH = 48;

/* Device arrays, an output or target after another, but `parameters` is on the host. Without
 * targets, the scores of one output are themselves the losses. */
struct Scored {
    Loss loss;
    const double *parameters;
    int64_t n_rows;
    int n_outputs, n_targets;
    const double *scores, *targets, *factors;
    const int64_t *copies;
    double cap; /* the most that a row's loss counts */
};

/* On a device, the `SparseBins` of one row after another. A row's features ascend. */
struct SparseRows {
    const int64_t *starts;
    const int32_t *features;
    const uint16_t *changes, *usual;
};

/* `bins` are packed columns. `scores` has shape (n_outputs, n_rows), and `credits`
 * (n_outputs, n_features + 1, n_rows). Unless `bases` is null, the scores start from that host array. */
void add_scores(Queue *queue, Forest forest, View bins, const double *bases, double *scores);
void add_sparse_scores(Queue *queue, Forest forest, SparseRows bins, int64_t n_rows, double *scores);
void explain(Queue *queue, Forest forest, Weighing weighing, View bins, double *credits);
void sum_losses(Queue *queue, Scored rows, int64_t *limbs);

/* On a device, an output after another. */
struct Scores {
    const double *data;
    int64_t n_rows;
    int n_outputs;
};

/* The operand of TO_SORTED is the output that each rank goes to, and that of TO_RELATIVE_ERROR the
 * targets. The results of the first two may not overlap the scores. */
enum Conversion {
    TO_PROBABILITIES, TO_SORTED, TO_EXP, TO_LOG, TO_SIGMOID, TO_NEGATIVE, TO_RELATIVE_ERROR
};

/* Return false if a logarithm was undefined. */
bool convert(Queue *queue, Conversion conversion, Scores scores, const void *operand, double *results);
void count_outcomes(Queue *queue, Scores scores, const double *labels, const int64_t *weights,
                    int n_classes, int64_t *counts);

/* The factors of a row's true positives, false negatives and false positives in a ratio's terms. */
struct OutcomeRatio {
    double above[3], below[3];
};
/* Write for each row the ratio over its labels, which is 0 where it is undefined. */
void find_ratios(Queue *queue, Scores scores, const double *labels, OutcomeRatio ratio,
                 double *results);

/* Device arrays, of at least one row. */
struct Ranked {
    const double *scores;
    const int32_t *labels;
    const int64_t *weights;
    int64_t n_rows;
    int positive;
};
void find_areas(Queue *queue, Ranked rows, double *roc, double *precision);

/* Everything is on a device. These take the steps of ranking.h and cox.h, and find room for the
 * sums of `RiskSets` themselves. `results` has an entry for each query, and `losses` for each row. */
void derive_lambdas(Queue *queue, Lists lists, const double *scores, double *g, double *h);
void judge_lists(Queue *queue, Lists lists, Judging judging, const double *scores, double *results);
void derive_cox(Queue *queue, RiskSets sets, const double *scores, double *g, double *h);
void find_cox_losses(Queue *queue, RiskSets sets, const double *scores, double *losses);

/* On a device, at least one row, from the latest time to the earliest. The row at a place is
 * compared with so many of the first places as its prefix says. */
struct Outlived {
    int64_t n_rows;
    const int32_t *rows, *prefixes;
    const int64_t *weights;
};
double find_concordance(Queue *queue, Outlived rows, const double *risks);

/* Integers on a device, and on the host each one's category. A negative one has the last. */
struct Codes {
    const void *data;
    int size;
    bool is_signed;
    const int64_t *categories;
    int64_t n_codes;
};

/* On a device, each row's category times `n_folds`, plus its fold. */
struct Cells {
    int32_t *of_rows;
    int64_t n_rows, n_categories;
    int n_folds;
};

/* See `Term` in effects.py. The arrays are on a device, and `weights` may be null. So may the
 * last two, at power 0. */
struct Term {
    const double *gradients, *hessians, *weights;
    int g_exponent, h_exponent;
    double slope;
    bool is_hessian, is_squared;
    int power;
    const uint16_t *bins;
    const double *by_bin;
};

void deal_cells(Queue *queue, Codes codes, uint64_t key, Cells cells, int64_t *counts);
/* Write scores less targets, clipped at a multiple of the median size of those that are not zero.
 * All are on a device. `ones` is filled with 1. */
void clip_errors(Queue *queue, const double *scores, const double *targets, int64_t n_rows,
                 double multiple, double *errors, double *ones);
double largest_term(Queue *queue, Term term, int64_t n_rows);
void sum_terms(Queue *queue, Term term, Cells cells, int exponent, int bits, int64_t *sums);

/* Its bins must outlive the fit. */
struct Problem {
    View columns;          /* packed bins; or only their shape and device, if `sparse` has starts */
    SparseRows sparse;
    const uint8_t *usable; /* flags the sparse features that have entries enough for a leaf */
    int64_t n_entries;     /* of sparse bins */
    int n_outputs, n_threads;
    const int32_t *n_bins;
    const int64_t *first_category; /* see `Engine` */
    const int8_t *monotone;
    const double *factors; /* see `Weights`; each of the three may be null */
    const int64_t *copies, *integers; /* copies, if there are any, are the integers */
    int wanted_slots;
    bool shares_rows; /* with a cluster, so that the grower's sums count others' rows too */
    bool shares_tree; /* so that trees grow on a sketch of the outputs */
    bool wide_sums;   /* see `Overrides`; the limits are 0 for none */
    int64_t memory_limit, shared_limit, processor_limit;
};

enum Plane { SCORES, GRADIENTS, HESSIANS, SELECTION, SHOWN, FACTORS, INTEGERS };

struct Goss {
    int64_t n_top;
    uint64_t tie_key, row_key;
    double other_rate, other_factor;
};

Fit *open_fit(const Problem &problem);
void close_fit(Fit *fit) noexcept;
int slot_count(const Fit *fit) noexcept;
Queue *queue_of(Fit *fit) noexcept;
char *address_of_plane(Fit *fit, Plane plane) noexcept;
void upload(Fit *fit, Plane plane, const void *host);
void download(Fit *fit, Plane plane, void *host);

void set_targets(Fit *fit, const double *on_device, int n_targets);
void fill_scores(Fit *fit, const double *by_output);
void compute_gradients(Fit *fit, Loss loss, const double *parameters);
void write_unit_hessians(Fit *fit);
void score_forest(Fit *fit, Forest forest, double *on_device); /* from zero, for the fit's rows */
void add_multiple(Fit *fit, const double *on_device, double factor); /* to the scores */
/* Draw for n rows from `first_row` on, which stand at `position` among those of the whole fit.
 * If some rows are SHOWN, no others are drawn. */
void sample_rows(Fit *fit, uint64_t key, double rate, int64_t first_row, int64_t n, int64_t position);
/* Draw by each row's query, which is on the device, in place of its position. */
void sample_queries(Fit *fit, uint64_t key, double rate, const int32_t *queries);
void sample_by_gradient(Fit *fit, Goss goss);
/* Do the same with whole queries. `queries` and `weights`, which may be null, are by row. */
void sample_queries_by_gradient(Fit *fit, Goss goss, const int32_t *queries, int64_t n_queries,
                                const double *weights);
void count_exponents(Fit *fit, int output, int64_t *g, int64_t *h);
Sums begin_tree(Fit *fit, Scale g, Scale h, const uint8_t *features);

void sum_categories(Fit *fit, Sums *sums);
void order_categories(Fit *fit, const uint16_t *ranks);

void search(Fit *fit, Siblings *pairs, int n, const Rules *rules);
void build_histograms(Fit *fit, const Siblings *pairs, int n, Packing packing, int64_t *flat);
void scan_histograms(Fit *fit, Siblings *pairs, int n, Packing packing, const int64_t *flat,
                     const Rules *rules);
void score_level(Fit *fit, const Search *nodes, int n, const Rules *rules, bool first);
void choose_level(Fit *fit, Search *nodes, int n, Split *best);

void partition(Fit *fit, const Route *routes, int n);
void set_tree(Fit *fit, const Route *tree, int n_nodes);
void weigh_leaves(Fit *fit, int n_leaves, int64_t *weights);
void find_leaves(Fit *fit, int32_t *leaves);
void add_to_scores(Fit *fit, int output, const double *leaf_values, int n_leaves);
void refit_leaves(Fit *fit, int output, bool takes_all, double quantile, double delta, int n_leaves,
                  double *values);

void largest_sizes(Fit *fit, double *sizes);
void sum_moments(Fit *fit, const double *units, int64_t *sums);
void set_sketch(Fit *fit, const double *direction);
void sum_by_leaf(Fit *fit, const double *units, int n_leaves, int64_t *sums);
void add_leaf_vectors(Fit *fit, const double *values, int n_leaves);

}  // namespace bonsai

#endif
