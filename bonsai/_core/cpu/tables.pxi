# From a job's tables to the histograms of its two nodes.
#
# A table has a cell for each bin of a bundle. Once all of a node's rows are in it, it is separated
# by feature. A feature's cells are put in the order of their ranks if it is categorical, and then
# accumulated, subtracted from the parent's and scanned, all while they are still in the cache.

cdef extern from "accumulate.h" nogil:
    void accumulate(
        const int64_t* table,
        int64_t n,
        int64_t* sums,
        const int64_t* parent,
        int64_t* sibling,
        bint subtracts,
        int words,
    )


cdef inline const int64_t* rank_cells(
    const int64_t* table, const uint16_t* ranks, int n_bins, int64_t* ranked, int words
) noexcept nogil:
    """Move each category's cell to its rank. Those that share a rank are added."""
    cdef Py_ssize_t code
    memset(ranked, 0, n_bins * words * sizeof(int64_t))
    for code in range(n_bins):
        add_cell(ranked + ranks[code] * words, table + code * words, words)
    return ranked


cdef inline void scan_table(
    const Builder* builder, Job* job, int feature, const int64_t* table, Scratch* scratch, int words
) noexcept nogil:
    """Turn a feature's cells into the histograms of a job's nodes, and scan them."""
    cdef const Search* built = &job.pair.built
    cdef const Search* subtracted = &job.pair.subtracted
    cdef int n_bins = builder.bins.count[feature]
    cdef Py_ssize_t at = builder.bins.first[feature] * words
    cdef int64_t* own = scratch.histograms
    if built.keep:
        own = <int64_t*>builder.slots[built.slot].data + at
    cdef int64_t* sibling = scratch.histograms + (n_bins * words + LINE_WORDS - 1 & -LINE_WORDS)
    cdef int64_t* parent
    if builder.bins.ranks[feature] != NULL:
        table = rank_cells(table, builder.bins.ranks[feature], n_bins, scratch.ranked_table, words)
    if subtracted.node < 0:
        accumulate(table, n_bins, own, NULL, NULL, False, words)
    else:
        parent = <int64_t*>builder.slots[subtracted.slot].data + at
        sibling = parent if subtracted.keep else sibling
        accumulate(table, n_bins, own, parent, sibling, True, words)
    scan_feature(own, n_bins, feature, built, &builder.scanner, &job.best[0], words)
    if subtracted.node >= 0:
        scan_feature(sibling, n_bins, feature, subtracted, &builder.scanner, &job.best[1], words)


cdef void scan_cells(
    const Builder* builder, Job* job, int feature, const int64_t* table, Scratch* scratch
) noexcept nogil:
    if builder.scanner.packing.words == 1:
        scan_table(builder, job, feature, table, scratch, 1)
    elif builder.scanner.packing.words == 2:
        scan_table(builder, job, feature, table, scratch, 2)
    else:
        scan_table(builder, job, feature, table, scratch, 4)


cdef inline void take_top_digit(
    int64_t* table, Py_ssize_t rest, int radix, int64_t* member_table, int words
) noexcept nogil:
    """Sum a bundle's table by its top digit, and fold it onto its first `rest` cells."""
    cdef Py_ssize_t digit, i, word
    cdef int64_t[4] running
    cdef int64_t* part
    for digit in range(radix):
        part = table + digit * rest * words
        for word in range(words):
            running[word] = 0
        for i in range(rest):
            for word in range(words):
                running[word] += part[i * words + word]
        copy_cell(member_table + digit * words, running, words)
        if digit:
            for i in range(rest * words):
                table[i] += part[i]


cdef inline void finish_bundle(
    const Builder* builder,
    Job* job,
    const Bundle* bundle,
    int64_t* table,
    Scratch* scratch,
    int words,
) noexcept nogil:
    """Scan or hand over each feature of a bundle's table, and leave the table zero."""
    cdef int member, feature, rest = bundle.size
    cdef int64_t* own = table if bundle.n_features == 1 else scratch.member_table
    for member in range(bundle.n_features - 1, -1, -1):
        feature = bundle.features[member]
        if own != table:
            rest //= builder.bins.radix[feature]
            take_top_digit(table, rest, builder.bins.radix[feature], own, words)
        if builder.in_tree[feature] and job.flat == NULL:
            scan_cells(builder, job, feature, own, scratch)
        elif builder.in_tree[feature]:
            memcpy(
                job.flat + builder.first_cell[feature] * words,
                own,
                builder.bins.count[feature] * words * sizeof(int64_t),
            )
        memset(own, 0, builder.bins.radix[feature] * words * sizeof(int64_t))
    if own != table:
        memset(table, 0, bundle.size * words * sizeof(int64_t))


cdef void finish_tables(
    const Builder* builder, Job* job, int first, int n, int64_t* tables, Scratch* scratch
) noexcept nogil:
    cdef int k, words = builder.scanner.packing.words
    cdef const Bundle* bundle
    cdef int64_t* table
    for k in range(n):
        bundle = &builder.bins.bundles[job.bundles[first + k]]
        table = tables + k * table_stride(&builder.bins, job.bundles[0]) * words
        if words == 1:
            finish_bundle(builder, job, bundle, table, scratch, 1)
        elif words == 2:
            finish_bundle(builder, job, bundle, table, scratch, 2)
        else:
            finish_bundle(builder, job, bundle, table, scratch, 4)


cdef void merge_parts(const Builder* builder, Job* job, Scratch* scratch) noexcept nogil:
    """Add the partial tables of some bundles together, clearing them, and finish them."""
    cdef Py_ssize_t k, part, i, size, words = builder.scanner.packing.words
    cdef int64_t* table
    cdef int64_t* other
    for k in range(job.n_bundles):
        table = job.partial + k * table_stride(&builder.bins, job.bundles[0]) * words
        size = builder.bins.bundles[job.bundles[k]].size * words
        for part in range(1, job.n_parts):
            other = table + part * builder.part_stride
            for i in range(size):
                table[i] += other[i]
                other[i] = 0
        finish_tables(builder, job, k, 1, table, scratch)
