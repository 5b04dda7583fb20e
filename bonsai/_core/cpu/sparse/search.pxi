# Looking for splits in a list of cells.
#
# One vector pass over the simple features asks of each candidate whether it could reach the best
# score so far. Only a feature that could is laid out as a dense histogram, and scanned by the dense
# engine's code. So both engines find the same split.

cdef enum:
    SCREEN_BLOCK = 128


cdef struct SparseScanner:
    Scanner scanner
    const int32_t* n_bins
    const uint16_t* usual
    const uint16_t* ranks  # of every category
    const int64_t* first_category


cdef inline Py_ssize_t feature_at(
    const Band* band, const CellList* own, Py_ssize_t i
) noexcept nogil:
    return band.segments[own.keys[i] >> 1] >> 1


cdef inline Py_ssize_t expand_feature(
    const SparseScanner* source,
    const BandWork* work,
    const CellList* own,
    Py_ssize_t first,
    Py_ssize_t feature,
    Sums total,
    int words,
) noexcept nogil:
    """Write a feature's cumulative histogram from its cells, which start at `first`, if it has any.

    Return where they end.
    """
    cdef int b, k, n_bins = source.n_bins[feature]
    cdef Py_ssize_t i = first
    cdef int64_t[4] rest, running = [0, 0, 0, 0]
    cdef int64_t* cells = work.histogram
    cdef const int64_t* table = cells
    memset(cells, 0, n_bins * words * sizeof(int64_t))
    pack_cell(rest, total, source.scanner.packing.count_bits, words)
    while i < own.n and feature_at(work.band, own, i) == feature:
        b = work.band.bins[own.keys[i] >> 1]
        copy_cell(cells + b * words, own.cells + i * words, words)
        for k in range(words):
            rest[k] -= own.cells[i * words + k]
        i += 1
    copy_cell(cells + source.usual[feature] * words, rest, words)
    if source.first_category[feature + 1] > source.first_category[feature]:
        table = rank_cells(
            cells, source.ranks + source.first_category[feature], n_bins, work.ranked, words
        )
    for b in range(n_bins):
        add_cell(running, table + b * words, words)
        copy_cell(cells + b * words, running, words)
    return i


cdef Py_ssize_t scan_listed(
    const SparseScanner* source,
    const BandWork* work,
    const CellList* own,
    Py_ssize_t at,
    const Search* node,
    Split* best,
) noexcept nogil:
    """Scan the feature of the cell at some place in a list, and return where the next starts."""
    cdef Py_ssize_t feature = feature_at(work.band, own, at)
    cdef int n_bins = source.n_bins[feature]
    if (node.allowed != NULL and not node.allowed[feature]) or (
        node.share_left_out > 0 and is_left_out(node.key, feature, node.share_left_out)
    ):
        while at < own.n and feature_at(work.band, own, at) == feature:
            at += 1
        return at
    while at and feature_at(work.band, own, at - 1) == feature:
        at -= 1
    if source.scanner.packing.words == 1:
        at = expand_feature(source, work, own, at, feature, node.total, 1)
        scan_feature(work.histogram, n_bins, feature, node, &source.scanner, best, 1)
    elif source.scanner.packing.words == 2:
        at = expand_feature(source, work, own, at, feature, node.total, 2)
        scan_feature(work.histogram, n_bins, feature, node, &source.scanner, best, 2)
    else:
        at = expand_feature(source, work, own, at, feature, node.total, 4)
        scan_feature(work.histogram, n_bins, feature, node, &source.scanner, best, 4)
    return at


cdef inline int64_t falls_short(
    Side side, Py_ssize_t i, double score, Packing packing, Rules rules, double l1, int words
) noexcept nogil:
    """Return a negative number if a candidate cannot reach a score.

    Which child is on the left does not change a score, and bounds on the values only lower it. The
    margin covers the rounding of both formulas.
    """
    cdef Ratio ratio = ratio_at(side, i, packing, l1, rules.l2, words)
    cdef int64_t n = cell_count(side.cells + i * words, packing, words)
    return (
        bits_of(ratio.above - score * (1 - 2.0 ** -40) * ratio.below)
        | (n - rules.min_rows)
        | (side.total.n - rules.min_rows - n)
    )


cdef inline void screen_simple(
    const SparseScanner* source,
    const BandWork* work,
    const CellList* own,
    Py_ssize_t end,
    const Search* node,
    Split* best,
    double l1,
    int words,
) noexcept nogil:
    cdef int64_t[4 * SCREEN_BLOCK] sums
    cdef int64_t[SCREEN_BLOCK] shortfalls
    cdef int64_t[4] running = [0, 0, 0, 0]
    cdef Side side = Side(&sums[0], Sums(0, 0, 0), node.total, 0, 0)
    cdef Packing packing = source.scanner.packing
    cdef Rules rules = source.scanner.rules
    cdef Py_ssize_t start, n, i, scanned = 0
    cdef int64_t all_short
    cdef double score
    for start from 0 <= start < end by SCREEN_BLOCK:
        n, all_short, score = min(<Py_ssize_t>SCREEN_BLOCK, end - start), -1, best.score
        sum_segments(own.keys + start, own.cells + start * words, n, running, sums, words)
        for i in range(n):
            shortfalls[i] = falls_short(side, i, score, packing, rules, l1, words)
            all_short &= shortfalls[i]
        if all_short < 0:
            continue
        for i in range(max(0, scanned - start), n):
            if (
                shortfalls[i] >= 0
                and start + i >= scanned
                and falls_short(side, i, best.score, packing, rules, l1, words) >= 0
            ):
                scanned = scan_listed(source, work, own, start + i, node, best)


cdef inline void scan_list(
    const SparseScanner* source,
    const BandWork* work,
    const CellList* own,
    const Search* node,
    Split* best,
    bint screens,
    int words,
) noexcept nogil:
    """Replace `best` with a node's best split in a band, if that is better."""
    cdef Py_ssize_t at = find_cell(own, work.band.n_simple) if screens else 0
    if source.scanner.rules.l1 == 0:
        screen_simple(source, work, own, at, node, best, 0, words)
    else:
        screen_simple(source, work, own, at, node, best, source.scanner.rules.l1, words)
    while at < own.n:
        at = scan_listed(source, work, own, at, node, best)


cdef inline void add_list_gains(
    const SparseScanner* source,
    const BandWork* work,
    const Search* node,
    const int64_t* first_bin,
    double* gains,
    int words,
) noexcept nogil:
    """Add a node's gains to an oblivious level's. A feature without cells in it gains nothing."""
    cdef const CellList* own = &work.lists[node.slot]
    cdef Py_ssize_t feature, at = 0
    cdef int n_sides
    while at < own.n:
        feature = feature_at(work.band, own, at)
        n_sides = 1 + (own.keys[at] >> 1 >= work.band.n_simple)
        at = expand_feature(source, work, own, at, feature, node.total, words)
        add_level_gains(
            work.histogram,
            source.n_bins[feature],
            n_sides,
            node.total,
            &source.scanner,
            gains + 2 * first_bin[feature],
            words,
        )


cdef inline void measure_listed(
    const SparseScanner* source, const BandWork* work, Search* node, bint is_simple, int words
) noexcept nogil:
    """Set the left sums and the missing count of `node.best`, whose feature is in this band."""
    cdef const CellList* own = &work.lists[node.slot]
    cdef Py_ssize_t feature = node.best.feature, middle, low = 0, high = own.n
    if is_simple:
        high = find_cell(own, work.band.n_simple)
    else:
        low = find_cell(own, work.band.n_simple)
    while low < high:
        middle = (low + high) // 2
        if feature_at(work.band, own, middle) < feature:
            low = middle + 1
        else:
            high = middle
    expand_feature(source, work, own, low, feature, node.total, words)
    measure(work.histogram, source.n_bins[feature], source.scanner.packing, &node.best, words)
