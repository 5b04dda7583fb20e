# Looking for splits in one feature's histogram.
#
# Histograms are cumulative: cell b sums bins 0 to b. The last cell is thus the node's total, and
# the missing values are the difference of the last two. Candidate b sends bins 0 to b left.

cdef extern from "screen.h" nogil:
    ctypedef struct Screen:
        pass

    ctypedef enum Verdict:
        UNSCREENED, FALLS_SHORT, MAY_REACH

    Screen screen_for(Packing packing, int64_t g_bound, int64_t h_bound)
    Verdict screen_cells(
        const int64_t* cells,
        int n,
        Sums extra,
        Sums total,
        double score,
        const Rules* rules,
        const Screen* screen,
        int count_bits,
        int words,
    )


cdef enum:
    SCAN_BLOCK = 256


cdef struct Scanner:
    Rules rules
    Packing packing
    Screen screen
    const int8_t* monotone
    bint exhaustive  # score every candidate with the plain formula


cdef struct Side:
    # The candidates of one feature that send missing values one way.
    const int64_t* cells
    Sums extra  # what joins the left child: the missing values, or nothing
    Sums total
    int begin, end  # the candidates whose children both hold the floors


cdef inline Sums left_of(const Side* side, int b, Packing packing, int words) noexcept nogil:
    return add_sums(unpack_cell(side.cells + b * words, packing, words), side.extra)


cdef inline Sums missing_sums(
    const int64_t* cells, int n_bins, Packing packing, int words
) noexcept nogil:
    return subtract_sums(
        unpack_cell(cells + (n_bins - 1) * words, packing, words),
        unpack_cell(cells + (n_bins - 2) * words, packing, words),
    )


cdef inline bint is_past(
    const Side* side, int b, bint right, const Scanner* scanner, int words
) noexcept nogil:
    """Whether the left child has reached the floors by candidate b, or the right has lost them."""
    cdef Sums left = left_of(side, b, scanner.packing, words)
    if right:
        return not holds_floors(subtract_sums(side.total, left), &scanner.rules)
    return holds_floors(left, &scanner.rules)


cdef inline int first_past(
    const Side* side, int n, bint right, const Scanner* scanner, int words
) noexcept nogil:
    cdef int low = 0, half
    while n > 1:
        half = n >> 1
        low += half & -<int>(not is_past(side, low + half - 1, right, scanner, words))
        n -= half
    return low + (not is_past(side, low, right, scanner, words))


cdef inline Side make_side(
    const int64_t* cells, int n_bins, Sums extra, Sums total, const Scanner* scanner, int words
) noexcept nogil:
    cdef Side side
    side.cells, side.extra, side.total = cells, extra, total
    side.begin = first_past(&side, n_bins - 1, False, scanner, words)
    side.end = first_past(&side, n_bins - 1, True, scanner, words)
    return side


cdef inline Ratio ratio_at(
    Side side, Py_ssize_t b, Packing packing, double l1, double l2, int words
) noexcept nogil:
    return children_ratio(
        to_double(cell_gradient(side.cells + b * words, packing, words) + side.extra.g),
        cell_hessian(side.cells + b * words, packing, words) + to_double(side.extra.h),
        to_double(side.total.g),
        to_double(side.total.h),
        l1,
        l2,
    )


cdef inline bint may_reach(
    Side side, double score, Packing packing, double l1, double l2, int words
) noexcept nogil:
    """Screen without dividing. The margin is wider than the rounding of the exact quotient."""
    cdef Py_ssize_t b
    cdef int64_t all_short = -1
    cdef double bound = score * (1 - 2.0 ** -50)
    cdef Ratio ratio
    for b in range(side.begin, side.end):
        ratio = ratio_at(side, b, packing, l1, l2, words)
        all_short &= bits_of(ratio.above - bound * ratio.below)
    return all_short >= 0


cdef inline bint screen_side(
    Side* side, int n_bins, double score, const Scanner* scanner, int words
) noexcept nogil:
    """Return whether a candidate may reach a score. If so, set the side's range."""
    cdef const Rules* rules = &scanner.rules
    cdef Verdict verdict = screen_cells(
        side.cells,
        n_bins - 1,
        side.extra,
        side.total,
        score,
        rules,
        &scanner.screen,
        scanner.packing.count_bits,
        words,
    )
    if verdict == FALLS_SHORT:
        return False
    side[0] = make_side(side.cells, n_bins, side.extra, side.total, scanner, words)
    if verdict == MAY_REACH:
        return True
    if rules.l1 == 0:
        return may_reach(side[0], score, scanner.packing, 0, rules.l2, words)
    return may_reach(side[0], score, scanner.packing, rules.l1, rules.l2, words)


cdef inline int first_largest(const double* values, int n) noexcept nogil:
    """Return where the largest positive value first stands, or -1. Positives order as integers."""
    cdef int i
    cdef int64_t top = 0
    for i in range(n):
        top = max(top, bits_of(values[i]))
    if top > 0:
        for i in range(n):
            if bits_of(values[i]) == top:
                return i
    return -1


cdef inline void offer(
    Split* best, double score, int feature, int b, bint missing_left
) noexcept nogil:
    if beats(score, feature, b, missing_left, best):
        best.score, best.feature, best.bin, best.missing_left = score, feature, b, missing_left


cdef inline void scan_side(
    Side side, int feature, bint missing_left, const Scanner* scanner, Split* best, int words
) noexcept nogil:
    cdef double[SCAN_BLOCK] scores
    cdef double l1 = scanner.rules.l1, l2 = scanner.rules.l2
    cdef Packing packing = scanner.packing
    cdef Py_ssize_t start, n, i
    cdef Ratio ratio
    for start from side.begin <= start < side.end by SCAN_BLOCK:
        n = min(<Py_ssize_t>SCAN_BLOCK, side.end - start)
        for i in range(n):
            ratio = ratio_at(side, start + i, packing, l1, l2, words)
            scores[i] = ratio.above / ratio.below
        i = first_largest(scores, n)
        if i >= 0:
            offer(best, scores[i], feature, start + i, missing_left)


cdef inline void measure(
    const int64_t* cells, int n_bins, Packing packing, Split* split, int words
) noexcept nogil:
    """Set the left sums and the missing count of a split."""
    cdef Sums missing = missing_sums(cells, n_bins, packing, words)
    split.n_missing = missing.n
    split.left = unpack_cell(cells + split.bin * words, packing, words)
    if split.missing_left:
        split.left = add_sums(split.left, missing)


cdef inline void scan_feature(
    const int64_t* cells,
    int n_bins,
    int feature,
    const Search* node,
    const Scanner* scanner,
    Split* best,
    int words,
) noexcept nogil:
    """Replace `best` with the feature's best split of a dense node, if that is better."""
    cdef int b, missing_right
    cdef double score
    cdef Side side
    if not node.scan or (node.allowed != NULL and not node.allowed[feature]):
        return
    cdef Sums extra = missing_sums(cells, n_bins, scanner.packing, words)
    cdef int n_sides = 1 + (extra.n > 0)
    for missing_right in range(n_sides):
        if missing_right:
            extra = Sums(0, 0, 0)
        if scanner.exhaustive:
            side.cells, side.extra = cells, extra
            for b in range(n_bins - 1):
                score = candidate_score(
                    left_of(&side, b, scanner.packing, words),
                    node,
                    scanner.monotone[feature],
                    &scanner.rules,
                )
                offer(best, score, feature, b, not missing_right)
        else:
            side.cells, side.extra, side.total = cells, extra, node.total
            if screen_side(&side, n_bins, best.score, scanner, words):
                scan_side(side, feature, not missing_right, scanner, best, words)
    if best.feature == feature:
        measure(cells, n_bins, scanner.packing, best, words)
