# Which rows each node of a sparse tree holds.
#
# A split on a rare feature moves few rows, and should not cost a pass over the node. So each row
# has a label. The child that the usual bin goes to inherits its parent's label and list of rows,
# and only the rows that leave are visited. They stay in the old list until it is next read.

from bonsai._core.sparse_layout cimport Columns, bin_of_entry


cdef enum:
    SEARCH_COST = 12  # of finding a row in a column, in entries


cdef struct Home:
    Py_ssize_t begin, end  # of its list, which ascends
    int32_t label, parent
    int32_t also_left  # that its rows were divided by
    int32_t leaf  # that it lies in, at the end
    bint is_known, is_divided, is_stale  # the last if its list has rows of other labels
    bint is_in_doubt  # a missing value may have gone the wrong way above it


cdef struct RowSets:
    const Columns* columns
    const uint8_t** dense
    const SparseScanner* source
    int32_t* labels
    uint32_t* spare
    uint8_t* leaving  # a flag for each bin of a feature
    Buffer row_buffer, home_buffer
    Py_ssize_t n_listed
    int n_homes


cdef inline Home* home_of(const RowSets* sets, int node) noexcept nogil:
    return <Home*>sets.home_buffer.data + node


cdef inline uint32_t* listed_rows(const RowSets* sets, int node) noexcept nogil:
    return <uint32_t*>sets.row_buffer.data + home_of(sets, node).begin


cdef int make_homes(RowSets* sets, int n_nodes) except -1 nogil:
    if n_nodes > sets.n_homes:
        reserve(&sets.home_buffer, n_nodes * sizeof(Home))
        memset(home_of(sets, sets.n_homes), 0, (n_nodes - sets.n_homes) * sizeof(Home))
        sets.n_homes = n_nodes
    return 0


cdef int list_all_rows(RowSets* sets, Py_ssize_t n_rows) except -1 nogil:
    cdef Py_ssize_t row
    cdef uint32_t* rows = <uint32_t*>reserve(&sets.row_buffer, n_rows * sizeof(uint32_t))
    cdef int32_t* labels = sets.labels
    for row in range(n_rows):
        rows[row], labels[row] = row, 0
    sets.n_listed, sets.n_homes = n_rows, 0
    make_homes(sets, 1)
    home_of(sets, 0)[0] = Home(0, n_rows, 0, -1, -1, -1, True, False, False, False)
    return 0


cdef void refresh(RowSets* sets, int node) noexcept nogil:
    """Take the rows that have left a node out of its list."""
    cdef Home* home = home_of(sets, node)
    cdef uint32_t* rows = listed_rows(sets, node)
    cdef const int32_t* labels = sets.labels
    cdef int32_t label = home.label
    cdef Py_ssize_t i, n = 0
    if home.is_stale:
        for i in range(home.end - home.begin):
            rows[n] = rows[i]
            n += labels[rows[i]] == label
        home.end, home.is_stale = home.begin + n, False


cdef inline int stored_bin(const RowSets* sets, Py_ssize_t feature, uint32_t row) noexcept nogil:
    cdef const Columns* columns = sets.columns
    cdef const uint8_t* dense = sets.dense[feature]
    if dense != NULL:
        return (<const uint16_t*>dense)[row] if columns.is_wide else dense[row]
    cdef int64_t low = columns.starts[feature], size = columns.starts[feature + 1] - low, half
    while size > 1:
        half = size >> 1
        low += half & -<int64_t>(columns.rows[low + half] <= row)
        size -= half
    if size and columns.rows[low] == row:
        return bin_of_entry(columns, feature, low, columns.is_wide)
    return columns.usual[feature]


cdef inline int ranked_bin(const SparseScanner* source, Py_ssize_t feature, int b) noexcept nogil:
    """Return a category's rank, or any other bin as it is."""
    cdef int64_t first = source.first_category[feature]
    return source.ranks[first + b] if source.first_category[feature + 1] > first else b


cdef inline int sends_left(const SparseScanner* source, const Route* route, int b) noexcept nogil:
    return bin_goes_left(ranked_bin(source, route.feature, b), route.bin, route.also_left)


cdef Py_ssize_t leave_by_rows(RowSets* sets, const Route* route) noexcept nogil:
    """Move the rows that leave a node to the end of its list, and return their number."""
    refresh(sets, route.node)
    cdef const Home* home = home_of(sets, route.node)
    cdef uint32_t* rows = listed_rows(sets, route.node)
    cdef uint32_t* spare = sets.spare
    cdef const uint8_t* leaving = sets.leaving
    cdef const uint8_t* dense = NULL if sets.columns.is_wide else sets.dense[route.feature]
    cdef Py_ssize_t i, n = 0, leaves, size = home.end - home.begin
    cdef uint32_t row
    for i in range(size):
        row = rows[i]
        leaves = leaving[stored_bin(sets, route.feature, row) if dense == NULL else dense[row]]
        rows[i - n] = spare[n] = row
        n += leaves
    memcpy(rows + size - n, spare, n * sizeof(uint32_t))
    return n


cdef Py_ssize_t leave_by_column(RowSets* sets, const Route* route) except -1 nogil:
    """Start a new list with the rows that leave a node, and return their number."""
    cdef Columns columns = sets.columns[0]
    cdef Py_ssize_t feature = route.feature, n = 0
    cdef int64_t entry, first = columns.starts[feature], end = columns.starts[feature + 1]
    cdef size_t size = (sets.n_listed + end - first) * sizeof(uint32_t)
    cdef uint32_t* rows = <uint32_t*>reserve(&sets.row_buffer, size) + sets.n_listed
    cdef const int32_t* labels = sets.labels
    cdef const uint8_t* leaving = sets.leaving
    cdef int32_t label = home_of(sets, route.node).label
    cdef uint32_t row
    for entry in range(first, end):
        rows[n] = row = columns.rows[entry]
        n += (labels[row] == label) & leaving[
            bin_of_entry(&columns, feature, entry, columns.is_wide)
        ]
    return n


cdef int divide_home(RowSets* sets, const Route* route) except -1 nogil:
    """Give the children of a node its rows, selected or not."""
    make_homes(sets, route.left + 2)
    cdef Py_ssize_t i, n, feature = route.feature
    cdef int b, usual_left = sends_left(sets.source, route, sets.columns.usual[feature])
    for b in range(sets.source.n_bins[feature]):
        sets.leaving[b] = sends_left(sets.source, route, b) != usual_left
    cdef Home* parent = home_of(sets, route.node)
    cdef Home* staying = home_of(sets, route.left + 1 - usual_left)
    cdef Home* leaving = home_of(sets, route.left + usual_left)
    cdef int64_t n_entries = sets.columns.starts[feature + 1] - sets.columns.starts[feature]
    cdef int64_t cost = parent.end - parent.begin
    if cost * (SEARCH_COST if sets.dense[feature] == NULL else 1) < n_entries:
        n = leave_by_rows(sets, route)
        staying[0] = leaving[0] = parent[0]
        staying.end = leaving.begin = parent.end - n
    else:
        n = leave_by_column(sets, route)
        staying[0] = leaving[0] = parent[0]
        leaving.begin, leaving.end, leaving.is_stale = sets.n_listed, sets.n_listed + n, False
        staying.is_stale |= n > 0
        sets.n_listed += n
    staying.parent = leaving.parent = route.node
    parent.is_divided, parent.also_left = True, route.also_left
    cdef int32_t label = route.left + usual_left
    cdef const uint32_t* rows = listed_rows(sets, label)
    cdef int32_t* labels = sets.labels
    leaving.label = label
    for i in range(n):
        labels[rows[i]] = label
    return 0


cdef int finish_homes(RowSets* sets, const Route* tree, int n_nodes) except -1 nogil:
    """Make the splits that no search needed."""
    cdef int node
    make_homes(sets, n_nodes)
    for node in range(n_nodes):
        if tree[node].left >= 0 and not home_of(sets, node).is_divided:
            divide_home(sets, &tree[node])
    return 0


cdef void find_label_leaves(
    RowSets* sets, const Route* tree, int n_nodes, const uint8_t* kinds, int32_t* leaves
) noexcept nogil:
    """Write each label's leaf, as ~leaf if it is in doubt.

    A split that saw no missing value gets its side for them last, after it has divided the rows
    that were not selected. Splits below a leaf were made ahead, and never joined the tree.
    """
    cdef int node
    cdef Home* home
    cdef const Home* parent
    for node in range(n_nodes):
        home = home_of(sets, node)
        if not home.is_known:
            continue
        home.leaf = tree[node].leaf
        if node:
            parent = home_of(sets, home.parent)
            home.leaf = max(home.leaf, parent.leaf)
            home.is_in_doubt = parent.is_in_doubt or (
                tree[home.parent].left >= 0
                and parent.also_left != tree[home.parent].also_left
                and kinds[tree[home.parent].feature] != SIMPLE
            )
        if not home.is_divided:
            leaves[home.label] = ~home.leaf if home.is_in_doubt else home.leaf


cdef int32_t walk_row(const RowSets* sets, const Route* tree, uint32_t row) noexcept nogil:
    cdef const Route* route = tree
    while route.leaf < 0:
        route = tree + route.left + 1 - sends_left(
            sets.source, route, stored_bin(sets, route.feature, row)
        )
    return route.leaf


cdef void measure_home(
    RowSets* sets, const uint8_t* selected, RowCells cells, Packing packing, Search* node
) noexcept nogil:
    """Set the left sums and the missing count of `node.best` without a histogram."""
    refresh(sets, node.node)
    cdef Split* split = &node.best
    cdef const uint32_t* rows = listed_rows(sets, node.node)
    cdef int b, missing = sets.source.n_bins[split.feature] - 1
    cdef Py_ssize_t i
    split.left, split.n_missing = Sums(0, 0, 0), 0
    for i in range(home_of(sets, node.node).end - home_of(sets, node.node).begin):
        if selected == NULL or selected[rows[i]]:
            b = ranked_bin(sets.source, split.feature, stored_bin(sets, split.feature, rows[i]))
            split.n_missing += b == missing
            if bin_goes_left(b, split.bin, missing if split.missing_left else -1):
                split.left = add_sums(split.left, sums_of_row(cells, packing, rows[i]))
