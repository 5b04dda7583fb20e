/* What the binding sees of the device: one fit's state, and the steps of `Engine` on it.
 *
 * A step returns as soon as its kernels are queued, unless it has something to tell the host.
 * A failure throws std::bad_alloc or std::runtime_error, with a message for the user. */
#ifndef BONSAI_DEVICE_H
#define BONSAI_DEVICE_H

#include <string>

#include "fixed_point.h"
#include "losses.h"
#include "splits.h"

namespace bonsai {

struct Fit;

struct Problem {
    int device;
    int64_t n_rows;
    int n_features, n_outputs;
    const int32_t *n_bins;
    const int64_t *first_level; /* see `Engine` */
    const int8_t *monotone;
    const double *factors; /* see `Weights`; each of the three may be null */
    const int64_t *copies, *integers;
    int wanted_slots;
    bool wide_sums, one_table; /* see `Paths` */
    int64_t memory_limit;
};

/* A host matrix of raw values, or of bins. */
struct Source {
    const char *data;
    int64_t row_stride, feature_stride; /* in bytes */
    int item_size;                      /* 4 or 8 for values, 1 or 2 for bins */
    const int64_t *rows;                /* the stored row of each row, or null */
    double missing, rounded_missing;
    const double *edges; /* see `Cuts` */
    const int64_t *first_edge;
};

struct Traffic {
    int64_t bytes_up, bytes_down, waits;
};

enum Plane { SCORES, GRADIENTS, HESSIANS, SELECTION, COLUMNS };

int count_devices(std::string *reason);
Fit *open_fit(const Problem &problem);
void close_fit(Fit *fit) noexcept;
int slot_count(const Fit *fit) noexcept;
Traffic traffic(const Fit *fit) noexcept;
void upload(Fit *fit, Plane plane, const void *host);
void download(Fit *fit, Plane plane, void *host);

/* `chunk_bytes` of 0 leaves the size of the staging buffers open. */
void ingest(Fit *fit, const Source &source, int n_threads, int64_t chunk_bytes);

void set_targets(Fit *fit, const double *targets, int n_targets);
void fill_scores(Fit *fit, const double *by_output);
void compute_gradients(Fit *fit, Loss loss, const double *parameters);
void sample_rows(Fit *fit, uint64_t key, double rate);
void take_census(Fit *fit, int output, int64_t *g, int64_t *h);
Sums begin_tree(Fit *fit, int output, Scale g, Scale h, const uint8_t *features);

void sum_levels(Fit *fit, Sums *sums);
void rank_rows(Fit *fit, const uint16_t *ranks);

void search(Fit *fit, Task *tasks, int n, const Rules *rules);
void score_level(Fit *fit, const Search *nodes, int n, const Rules *rules, bool first);
void choose_level(Fit *fit, Search *nodes, int n, Split *best);

void partition(Fit *fit, const Route *routes, int n);
void set_tree(Fit *fit, const Route *tree, int n_nodes);
void weigh_leaves(Fit *fit, int n_leaves, int64_t *weights);
void find_leaves(Fit *fit, int32_t *leaves);
void add_to_scores(Fit *fit, int output, const double *leaf_values, int n_leaves);

}  // namespace bonsai

#endif
