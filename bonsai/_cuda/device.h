/* What the binding sees of the device: matrices, forests, and the steps of `Engine` on a fit.
 *
 * A step of a fit returns as soon as its kernels are queued, unless it has something to tell the
 * host. Everything else returns when it is done.
 * A failure throws std::bad_alloc or std::runtime_error, with a message for the user. */
#ifndef BONSAI_DEVICE_H
#define BONSAI_DEVICE_H

#include <string>

#include "cells.h"
#include "fixed_point.h"
#include "losses.h"
#include "splits.h"

namespace bonsai {

struct Fit;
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

/* Of the whole process. */
struct Traffic {
    int64_t bytes_up, bytes_down, waits;
    int64_t allocations; /* not yet released */
};

int count_devices(std::string *reason);
Traffic traffic() noexcept;
char *allocate(int device, int64_t size);
void release(int device, char *data) noexcept;
void wait_for_default_stream(int device);
Queue *open_queue(int device);
void close_queue(Queue *queue) noexcept;

/* One of the two is on a device, or both are on the same. `chunk_bytes` may be 0, for the usual. */
void transfer(View from, View to, Coding coding, int n_threads, int64_t chunk_bytes);

/* Write `n_bins` cuts for each packed column, of which the first `counts` are real. */
void find_cuts(View columns, int n_bins, double *cuts, int64_t *counts);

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

/* Device arrays, an output or target after another, but `parameters` is on the host. */
struct Scored {
    Loss loss;
    const double *parameters;
    int64_t n_rows;
    int n_outputs, n_targets;
    const double *scores, *targets, *factors;
    const int64_t *copies;
};

/* `bins` are packed columns. `scores` has shape (n_outputs, n_rows), and `credits`
 * (n_outputs, n_features + 1, n_rows). Unless `bases` is null, the scores start from that host array. */
void add_scores(Queue *queue, Forest forest, View bins, const double *bases, double *scores);
void explain(Queue *queue, Forest forest, Weighing weighing, View bins, double *credits);
void sum_losses(Queue *queue, Scored rows, int64_t *limbs);

struct Problem {
    View columns; /* packed bins, which must outlive the fit */
    int n_outputs;
    const int32_t *n_bins;
    const int64_t *first_category; /* see `Engine` */
    const int8_t *monotone;
    const double *factors; /* see `Weights`; each of the three may be null */
    const int64_t *copies, *integers;
    int wanted_slots;
    bool shares_rows; /* with a cluster, so that the grower's sums count others' rows too */
    bool wide_sums, one_table; /* see `Overrides` */
    int64_t memory_limit;
};

enum Plane { SCORES, GRADIENTS, HESSIANS, SELECTION };

Fit *open_fit(const Problem &problem);
void close_fit(Fit *fit) noexcept;
int slot_count(const Fit *fit) noexcept;
void upload(Fit *fit, Plane plane, const void *host);
void download(Fit *fit, Plane plane, void *host);

void set_targets(Fit *fit, const double *on_device, int n_targets);
void fill_scores(Fit *fit, const double *by_output);
void compute_gradients(Fit *fit, Loss loss, const double *parameters);
void sum_training_losses(Fit *fit, Loss loss, const double *parameters, int64_t *limbs);
/* Draw for n rows from `first_row` on, which stand at `position` among those of the whole fit. */
void sample_rows(Fit *fit, uint64_t key, double rate, int64_t first_row, int64_t n, int64_t position);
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

}  // namespace bonsai

#endif
