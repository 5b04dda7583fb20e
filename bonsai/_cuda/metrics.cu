/* What metrics make of raw scores, row by row: predictions, errors and outcomes by class. */
#include "tally.cuh"

#include <float.h>

namespace bonsai {
namespace {

__device__ void write_probabilities(const double *scores, int64_t n, int n_outputs, double *shares) {
    if (n_outputs == 1) {
        *shares = sigmoid(*scores);
        return;
    }
    double largest = largest_of(scores, n, n_outputs), total = 0.0;
    for (int k = 0; k < n_outputs; k++) total += shares[k * n] = portable_exp(scores[k * n] - largest);
    for (int k = 0; k < n_outputs; k++) shares[k * n] /= total;
}

/* The score of rank r becomes output order[r]. */
__device__ void write_sorted(const double *scores, int64_t n, int n_outputs, const int64_t *order,
                             double *sorted) {
    for (int k = 0; k < n_outputs; k++) {
        double own = scores[k * n];
        int rank = 0;
        for (int j = 0; j < n_outputs; j++) rank += scores[j * n] < own || (scores[j * n] == own && j < k);
        sorted[order[rank] * n] = own;
    }
}

__global__ void convert_rows(Conversion conversion, Scores scores, const void *operand,
                             double *results, int *faults) {
    int64_t row = thread_index(), n = scores.n_rows;
    if (row >= n) return;
    if (conversion == TO_PROBABILITIES) {
        return write_probabilities(scores.data + row, n, scores.n_outputs, results + row);
    }
    if (conversion == TO_SORTED) {
        return write_sorted(scores.data + row, n, scores.n_outputs, (const int64_t *)operand,
                            results + row);
    }
    for (int64_t at = row; at < scores.n_outputs * n; at += n) {
        double score = scores.data[at];
        if (conversion == TO_EXP) {
            results[at] = portable_exp(score);
        } else if (conversion == TO_LOG) {
            if (score <= 0.0) atomicOr(faults, 1);
            results[at] = portable_log(score);
        } else if (conversion == TO_SIGMOID) {
            results[at] = sigmoid(score);
        } else if (conversion == TO_NEGATIVE) {
            results[at] = -score;
        } else {
            double y = ((const double *)operand)[at];
            results[at] = fabs(score - y) / fmax(fabs(y), DBL_EPSILON);
        }
    }
}

__global__ void add_outcomes(Scores scores, const double *labels, const int64_t *weights,
                             bool is_binary, int64_t *counts) {
    __shared__ Tally tally;
    tally.open();
    for (int64_t row = thread_index(); row < scores.n_rows; row += stride()) {
        double largest = scores.data[row];
        int predicted = is_binary && largest > 0.0, label = (int)labels[row];
        for (int k = 1; k < scores.n_outputs; k++) {
            double score = scores.data[k * scores.n_rows + row];
            if (score > largest) largest = score, predicted = k;
        }
        int64_t weight = weights ? weights[row] : 1;
        tally.add(counts, 3 * label + (label != predicted), weight);
        if (label != predicted) tally.add(counts, 3 * predicted + 2, weight);
    }
    tally.close(counts);
}

__global__ void write_ratios(Scores scores, const double *labels, OutcomeRatio ratio,
                             double *results) {
    int64_t row = thread_index(), n = scores.n_rows;
    if (row >= n) return;
    int hits = 0, missed = 0, wrong = 0;
    for (int64_t at = row; at < scores.n_outputs * n; at += n) {
        bool is_said = scores.data[at] > 0.0, is_true = labels[at] > 0.0;
        hits += is_said && is_true, missed += !is_said && is_true, wrong += is_said && !is_true;
    }
    double above = ratio.above[0] * hits + ratio.above[1] * missed + ratio.above[2] * wrong;
    double below = ratio.below[0] * hits + ratio.below[1] * missed + ratio.below[2] * wrong;
    results[row] = above / fmax(below, 1.0);
}

}  // namespace

bool convert(Queue *queue, Conversion conversion, Scores scores, const void *operand,
             double *results) {
    OnDevice current(queue->device);
    int *faults = conversion == TO_LOG ? queue->zeros<int>(1) : nullptr;
    queue->launch(convert_rows, divide_up(scores.n_rows, THREADS), THREADS, 0, conversion, scores,
                  operand, results, faults);
    return !faults || !*queue->fetch(faults, 1);
}

void count_outcomes(Queue *queue, Scores scores, const double *labels, const int64_t *weights,
                    int n_classes, int64_t *counts) {
    OnDevice current(queue->device);
    int64_t *found = queue->zeros<int64_t>(3 * n_classes);
    queue->launch(add_outcomes, striding_blocks(scores.n_rows), THREADS, 0, scores, labels, weights,
                  n_classes == 2, found);
    queue->fetch_into(counts, found, 3 * n_classes);
}

void find_ratios(Queue *queue, Scores scores, const double *labels, OutcomeRatio ratio,
                 double *results) {
    OnDevice current(queue->device);
    queue->launch(write_ratios, divide_up(scores.n_rows, THREADS), THREADS, 0, scores, labels, ratio,
                  results);
}

}  // namespace bonsai
