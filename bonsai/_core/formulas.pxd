"""The shared C headers, as Cython sees them."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t


cdef extern from "arithmetic.h" nogil:
    int64_t bits_of(double x)
    double from_bits(int64_t bits)
    double to_double(int64_t x)
    int biased_exponent(double x)
    double power_of_two(int64_t k)
    double clamp(double x, double lower, double upper)
    int bit_length(int64_t x)
    double portable_exp(double x)
    double portable_log(double x)
    uint64_t random_hash(uint64_t key, uint64_t index)
    double random_uniform(uint64_t key, uint64_t index)


cdef extern from "losses.h" nogil:
    ctypedef enum Loss:
        SOFTMAX, N_LOSSES  # the others are known by `loss_name`

    ctypedef struct Derivatives:
        double g, h

    const char* loss_name(int code)
    bint has_unit_hessian(Loss loss)
    double sigmoid(double score)
    Derivatives softmax_derivatives(double share, double total, bint is_label)
    double largest_of(const double* scores, int64_t stride, int n)


cdef extern from "fixed_point.h" nogil:
    enum:
        N_EXPONENTS
        LIMB_BITS

    ctypedef struct Scale:
        int shift
        int64_t bound

    ctypedef struct Limbs:
        int exponent
        int64_t low, high

    Limbs limbs_of(double value, int64_t copies)
    int64_t rows_counted(const int64_t* exponents)
    Scale gradient_scale(const int64_t* exponents, int64_t rows, int highest)
    Scale hessian_scale(const int64_t* exponents, int64_t rows, int highest)
    int64_t round_gradient(double g, double unit)
    int64_t round_hessian(double h, double unit)


cdef extern from "splits.h" nogil:
    ctypedef struct Sums:
        int64_t g, h, n

    ctypedef struct Rules:
        double l1, l2
        int64_t min_hess, min_rows
        int32_t bounded

    ctypedef struct Split:
        double score
        Sums left
        int64_t n_missing
        int32_t feature, bin, missing_left

    ctypedef struct Search:
        Sums total
        double lower, upper
        Split best
        const uint8_t* allowed
        uint64_t key
        double share_left_out
        int32_t node, slot, scan, keep

    ctypedef struct Siblings:
        Search built, subtracted

    ctypedef struct Route:
        int32_t node, left, feature, bin, also_left, leaf
        int64_t n_left

    ctypedef struct Ratio:
        double above, below

    Sums add_sums(Sums a, Sums b)
    Sums subtract_sums(Sums a, Sums b)
    bint holds_floors(Sums child, const Rules* rules)
    double newton_step(Sums sums, const Rules* rules)
    double node_score(Sums sums, const Rules* rules)
    double score_at(Sums sums, double value, const Rules* rules)
    Ratio children_ratio(double g, double h, double total_g, double total_h, double l1, double l2)
    double candidate_score(Sums left, const Search* node, int monotone, const Rules* rules)
    double gain_noise(double parent_score)
    double level_gain(double children_score, double parent_score)
    bint beats(double score, int feature, int bin, int missing_left, const Split* best)
    void keep_better(Split* best, const Split* other)
    bint is_left_out(uint64_t key, int64_t feature, double share)
    int bin_goes_left(int bin, int split_bin, int also_left)
    int value_goes_left(double value, double threshold, int missing_left)
    int category_goes_left(double code, const uint32_t* set, int n_words, int missing_left)


cdef extern from "cuts.h" nogil:
    int bin_of(double value, const double* edges, int n_edges)
    double cut_between(double low, double high)
    int64_t place_cuts(const int64_t* ends, int64_t n, int64_t n_bins, int64_t* lasts)


cdef extern from "cells.h" nogil:
    ctypedef struct Packing:
        int words, count_bits
        int64_t row_hess

    void add_cell(int64_t* to, const int64_t* cell, int words)
    void copy_cell(int64_t* to, const int64_t* cell, int words)
    void pack_cell(int64_t* cell, Sums sums, int count_bits, int words)
    int64_t cell_count(const int64_t* cell, Packing packing, int words)
    int64_t cell_gradient(const int64_t* cell, Packing packing, int words)
    double cell_hessian(const int64_t* cell, Packing packing, int words)
    Sums unpack_cell(const int64_t* cell, Packing packing, int words)
    void prefetch(const void* address)
