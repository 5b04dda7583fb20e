# Moving row numbers from a node to its children, and from the leaves to `leaf_of`.
#
# A split becomes a table with a flag for each bin that goes left, which serves a threshold and a
# set of categories alike.

cdef extern from "divide.h" nogil:
    enum:
        DIVIDE_AHEAD

    int64_t divide_rows(
        uint32_t* rows,
        int64_t n,
        const uint8_t* column,
        int bin_bytes,
        const uint8_t* goes_left,
        uint32_t* spare,
    )
    int64_t list_flagged(
        const uint8_t* flags, int64_t first, int64_t n, uint32_t* left, uint32_t* right
    )


cdef enum:
    SLICE_ROWS = 1 << 15  # of a shard, whose leaves stay in the second-level cache

ctypedef fused Bin:
    uint8_t
    uint16_t


cdef void list_root_rows(
    Shards* shards, int shard, uint32_t begin, Py_ssize_t n_rows, const uint8_t* selected
) noexcept nogil:
    """Give node 0 its two runs in a shard whose row numbers are stored from `begin`."""
    cdef uint32_t* rows = shards.rows + begin
    cdef uint32_t* others = shards.spare + begin
    cdef Py_ssize_t start = shard * shards.block, size, i, n_flagged, n = 0, n_others = 0
    cdef uint32_t row
    while start < n_rows:
        size = block_size(shards, start, n_rows)
        if selected == NULL:
            row = start
            for i in range(n, n + size):
                rows[i], row = row, row + 1
            n += size
        else:
            n_flagged = list_flagged(selected, start, size, rows + n, others + n_others)
            n, n_others = n + n_flagged, n_others + size - n_flagged
        start += shards.count * shards.block
    memcpy(rows + n, others, n_others * sizeof(uint32_t))
    run_of(shards, 0, shard, False)[0] = Run(begin, begin + n, True, 0)
    run_of(shards, 0, shard, True)[0] = Run(begin + n, begin + n + n_others, True, 0)


cdef inline const uint8_t* flag_left_bins(
    const Bins* bins, const Shards* shards, const Route* route, int shard
) noexcept nogil:
    """Return a flag for each bin of a route's feature that goes left."""
    cdef uint8_t* flags = shards.bin_flags + shard * shards.flag_stride
    cdef int code, n_bins = bins.count[route.feature], last_left = route.bin
    cdef const uint16_t* ranks = bins.ranks[route.feature]
    if ranks == NULL:
        memset(flags, 1, last_left + 1)
        memset(flags + last_left + 1, 0, n_bins - last_left - 1)
    else:
        for code in range(n_bins):
            flags[code] = ranks[code] <= last_left
    flags[n_bins - 1] = route.also_left >= 0
    return flags


cdef void divide_run(
    const Bins* bins, Shards* shards, const Route* route, int shard, bint left_out
) noexcept nogil:
    cdef Run run = run_of(shards, route.node, shard, left_out)[0]
    cdef uint32_t* rows = shards.rows + run.begin
    cdef uint32_t* spare = shards.spare + run_of(shards, 0, shard, False).begin
    cdef uint32_t middle = run.begin
    if run.end > run.begin:
        middle += divide_rows(
            rows,
            run.end - run.begin,
            bins.columns[route.feature],
            bins.bin_bytes[route.feature],
            flag_left_bins(bins, shards, route, shard),
            spare,
        )
    run_of(shards, route.left, shard, left_out)[0] = Run(run.begin, middle, True, 0)
    run_of(shards, route.left + 1, shard, left_out)[0] = Run(middle, run.end, True, 0)


cdef inline int bin_at(const Bins* bins, int feature, uint32_t row) noexcept nogil:
    """Return a row's bin, or the rank of its category."""
    cdef const uint8_t* column = bins.columns[feature]
    cdef int stored = column[row] if bins.bin_bytes[feature] == 1 else (<uint16_t*>column)[row]
    return stored if bins.ranks[feature] == NULL else bins.ranks[feature][stored]


cdef inline uint32_t record_leaf(
    int32_t leaf, const uint32_t* rows, Run run, int64_t limit, int32_t* leaf_of
) noexcept nogil:
    """Record the rows under `limit` of a leaf, and return the next."""
    cdef Py_ssize_t i = run.next
    while i < run.end and rows[i] < limit:
        leaf_of[rows[i]] = leaf
        i += 1
    return i


cdef inline uint32_t record_two_leaves(
    const Bin* column,
    const uint8_t* goes_left,
    const Route* children,
    const uint32_t* rows,
    Run run,
    int64_t limit,
    int32_t* leaf_of,
) noexcept nogil:
    """Do the same for a parent of two leaves, whose rows need not be divided for that."""
    cdef Py_ssize_t i = run.next
    cdef int32_t[2] leaves = [children[1].leaf, children[0].leaf]
    while i < run.end and rows[i] < limit:
        leaf_of[rows[i]] = leaves[goes_left[column[rows[i]]]]
        i += 1
    return i


cdef void locate_shard(
    Bins bins,
    Shards* shards,
    const Route* tree,
    int n_nodes,
    int shard,
    bint left_out,
    int32_t* leaf_of,
) noexcept nogil:
    """Take a shard's rows the rest of the way down the tree, and record their leaves."""
    cdef int node
    cdef int64_t limit = 0, step = max(<int64_t>SLICE_ROWS, 16 * <int64_t>n_nodes) * shards.count
    cdef const uint32_t* rows = shards.rows
    cdef const uint8_t* column
    cdef const uint8_t* flags
    cdef Route route
    cdef Run* run
    for node in range(n_nodes):
        route, run = tree[node], run_of(shards, node, shard, left_out)
        run.next = run.begin if route.leaf >= 0 else run.end
        if run.known and route.left >= 0 and not run_of(shards, route.left, shard, left_out).known:
            if tree[route.left].leaf < 0 or tree[route.left + 1].leaf < 0:
                divide_run(&bins, shards, &route, shard, left_out)
            else:
                run.next = run.begin
    while limit < bins.n_rows:
        limit += step
        for node in range(n_nodes):
            route, run = tree[node], run_of(shards, node, shard, left_out)
            if run.next == run.end:
                continue
            if route.leaf >= 0:
                run.next = record_leaf(route.leaf, rows, run[0], limit, leaf_of)
                continue
            column = bins.columns[route.feature]
            flags = flag_left_bins(&bins, shards, &route, shard)
            if bins.bin_bytes[route.feature] == 1:
                run.next = record_two_leaves(
                    column, flags, tree + route.left, rows, run[0], limit, leaf_of
                )
            else:
                run.next = record_two_leaves(
                    <const uint16_t*>column, flags, tree + route.left, rows, run[0], limit, leaf_of
                )


cdef void measure_from_rows(
    const Bins* bins, const Shards* shards, RowCells cells, Packing packing, Search* node
) noexcept nogil:
    """Set the left sums and the missing count of `node.best` without a histogram."""
    cdef Split* split = &node.best
    cdef int shard, value, missing = bins.count[split.feature] - 1
    cdef Py_ssize_t i, row
    cdef const Run* run
    split.left, split.n_missing = Sums(0, 0, 0), 0
    for shard in range(shards.count):
        run = run_of(shards, node.node, shard, False)
        for i in range(run.begin, run.end):
            row = shards.rows[i]
            value = bin_at(bins, split.feature, row)
            split.n_missing += value == missing
            if bin_goes_left(value, split.bin, missing if split.missing_left else -1):
                split.left = add_sums(split.left, sums_of_row(cells, packing, row))
