# Scoring a feature's candidates for an oblivious level, over the histograms of its nodes.

cdef extern from "level_screen.h" nogil:
    enum:
        SCREEN_CELLS

    ctypedef struct Terms:
        pass

    ctypedef struct LevelNode:
        const int64_t* histogram
        Sums total
        Terms terms

    bint can_screen(const Rules* rules, const Screen* screen, int words)
    Terms terms_of(Sums extra, Sums total, const Rules* rules, const Screen* screen, int words)
    bint describe_level_node(
        LevelNode* node,
        const int64_t* histogram,
        Sums total,
        const Rules* rules,
        const Screen* screen,
        int words,
    )
    void add_ceilings(
        const int64_t* cells,
        int n,
        Terms terms,
        const LevelNode* node,
        Screen screen,
        int count_bits,
        float* ceilings,
        int words,
    )
    double highest_ceiling(const float* ceilings, int n, const Screen* screen, int words)


cdef inline void add_level_gains(
    const int64_t* cells,
    int n_bins,
    int n_sides,
    Sums total,
    const Scanner* scanner,
    double* gains,
    int words,
) noexcept nogil:
    """Add a node's gains to a feature's table: missing-left candidates, then missing-right."""
    cdef Packing packing = scanner.packing
    cdef double l1 = scanner.rules.l1, l2 = scanner.rules.l2
    cdef double parent = node_score(total, &scanner.rules)
    cdef Sums extra = missing_sums(cells, n_bins, packing, words)
    cdef Py_ssize_t b
    cdef Side side
    cdef Ratio ratio
    for _ in range(n_sides):
        side = make_side(cells, n_bins, extra, total, scanner, words)
        for b in range(side.begin, side.end):
            ratio = ratio_at(side, b, packing, l1, l2, words)
            gains[b] += level_gain(ratio.above / ratio.below, parent)
        extra = Sums(0, 0, 0)
        gains += n_bins


cdef void score_feature(
    const Bins* bins,
    int feature,
    int n_sides,
    const Search* nodes,
    int n_nodes,
    const Buffer* slots,
    const Scanner* scanner,
    double* gains,
    Split* best,
) noexcept nogil:
    """Add a batch of an oblivious level to a feature's table, and note its best candidate."""
    cdef int i, b, n_bins = bins.count[feature], words = scanner.packing.words
    cdef const int64_t* cells
    for i in range(n_nodes):
        cells = <const int64_t*>slots[nodes[i].slot].data + bins.first[feature] * words
        if words == 1:
            add_level_gains(cells, n_bins, n_sides, nodes[i].total, scanner, gains, 1)
        elif words == 2:
            add_level_gains(cells, n_bins, n_sides, nodes[i].total, scanner, gains, 2)
        else:
            add_level_gains(cells, n_bins, n_sides, nodes[i].total, scanner, gains, 4)
    for i in range(n_sides):
        b = first_largest(gains + i * n_bins, n_bins - 1)
        if b >= 0:
            offer(best, gains[i * n_bins + b], feature, b, i == 0)


cdef int describe_level(
    const Search* nodes, int n, const Buffer* slots, const Scanner* scanner, LevelNode* described
) noexcept nogil:
    """List the nodes that have the rows to split. Return how many, or -1 if the screen is off."""
    cdef int i, n_listed = 0, words = scanner.packing.words
    cdef const Rules* rules = &scanner.rules
    if scanner.exhaustive or not can_screen(rules, &scanner.screen, words):
        return -1
    for i in range(n):
        if nodes[i].total.n < 2 * rules.min_rows or nodes[i].total.h < 2 * rules.min_hess:
            continue
        if not describe_level_node(
            &described[n_listed],
            <const int64_t*>slots[nodes[i].slot].data,
            nodes[i].total,
            rules,
            &scanner.screen,
            words,
        ):
            return -1
        n_listed += 1
    return n_listed


cdef inline double ceiling_as(
    Py_ssize_t first,
    int n_bins,
    bint missing_left,
    const LevelNode* nodes,
    int n_nodes,
    const Scanner* scanner,
    float* ceilings,
    int words,
) noexcept nogil:
    cdef int i, count_bits = scanner.packing.count_bits
    cdef const int64_t* cells
    cdef Screen screen = scanner.screen
    cdef Sums extra
    cdef Terms terms
    memset(ceilings, 0, (n_bins + SCREEN_CELLS) * sizeof(float))
    for i in range(n_nodes):
        cells, terms = nodes[i].histogram + first * words, nodes[i].terms
        if missing_left:
            extra = missing_sums(cells, n_bins, scanner.packing, words)
            if extra.n:
                terms = terms_of(extra, nodes[i].total, &scanner.rules, &screen, words)
        add_ceilings(cells, n_bins - 1, terms, &nodes[i], screen, count_bits, ceilings, words)
    return highest_ceiling(ceilings, n_bins - 1, &screen, words)


cdef double level_ceiling(
    const Bins* bins,
    int feature,
    int n_sides,
    const LevelNode* nodes,
    int n_nodes,
    const Scanner* scanner,
    float* ceilings,
) noexcept nogil:
    """Return a gain that none of a feature's candidates exceeds. `ceilings` is room to work in."""
    cdef Py_ssize_t first = bins.first[feature]
    cdef int side, n_bins = bins.count[feature]
    cdef double own, highest = 0
    for side in range(n_sides):
        if scanner.packing.words == 1:
            own = ceiling_as(first, n_bins, side, nodes, n_nodes, scanner, ceilings, 1)
        else:
            own = ceiling_as(first, n_bins, side, nodes, n_nodes, scanner, ceilings, 2)
        highest = max(highest, own)
    return highest
