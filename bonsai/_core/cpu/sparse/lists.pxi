# A node's histogram over one band, as a list of the cells that matter.
#
# Rows are added to a table with room for every cell, and the cells that they touched are then moved
# to the list. A segment with fewer rows than a leaf needs is dropped, since no descendant can split
# there either. So a list is never longer than the node's entries.

from libc.stdlib cimport realloc

from bonsai._core.sparse_layout cimport Band


cdef extern from "sparse/segments.h" nogil:
    void sum_segments(
        const uint32_t* keys, const int64_t* cells, int64_t n, int64_t* running, int64_t* sums, int
    )
    int lowest_bit(uint64_t word)
    int count_bits_set(uint64_t word)


cdef enum:
    LISTED_ROWS = 512
    ROWS_AHEAD = 8  # whose entries are requested early
    WINDOW = 8  # of the keys that are compared at once


cdef struct CellList:
    uint32_t* keys  # ascending: twice the cell, plus 1 at the start of a segment
    int64_t* cells
    Py_ssize_t n, room  # the latter in words of `cells`
    int64_t pruned_rows  # of the node, when segments were last dropped


cdef struct BandWork:
    # What the thread of one band works with.
    const Band* band
    int64_t* table  # zero between nodes
    uint64_t* marks  # a bit for each cell of the table; zero between nodes
    CellList* lists  # by slot
    int64_t* histogram  # of one feature
    int64_t* ranked  # likewise
    Split* best  # of each node of a batch, or of an oblivious level
    bint lacks_memory


cdef void release_list(CellList* own) noexcept nogil:
    free(own.keys)
    free(own.cells)
    memset(own, 0, sizeof(CellList))


cdef bint resize_list(CellList* own, Py_ssize_t n, int words) noexcept nogil:
    """Keep the contents, and leave room for n cells but not for many more. Return 0 on failure."""
    cdef Py_ssize_t room = (n + WINDOW) * words
    if room <= own.room <= 2 * room + 1024:
        return True
    cdef void* cells = realloc(own.cells, room * sizeof(int64_t))
    if cells != NULL:
        own.cells, own.room = <int64_t*>cells, min(own.room, room)
    cdef void* keys = realloc(own.keys, (n + WINDOW) * sizeof(uint32_t))
    if keys != NULL:
        own.keys = <uint32_t*>keys
    own.room = room if cells != NULL and keys != NULL else 0
    return own.room != 0


cdef inline void add_listed_rows(
    const BandWork* work,
    const uint32_t* rows,
    Py_ssize_t n,
    const int64_t* row_cells,
    int64_t* total,
    bint marks,
    int words,
) noexcept nogil:
    """`rows` has ROWS_AHEAD more than n."""
    cdef const int64_t* starts = work.band.row_starts
    cdef const uint32_t* entries = work.band.entries
    cdef int64_t* table = work.table
    cdef uint64_t* marked = work.marks
    cdef int64_t[4] own
    cdef Py_ssize_t i, entry, row, cell
    for i in range(n):
        row = rows[i + ROWS_AHEAD]
        prefetch(starts + row)
        prefetch(row_cells + row * words)
        prefetch(entries + starts[rows[i + ROWS_AHEAD // 2]])
        row = rows[i]
        copy_cell(own, row_cells + row * words, words)
        add_cell(total, own, words)
        for entry in range(starts[row], starts[row + 1]):
            cell = entries[entry]
            add_cell(table + cell * words, own, words)
            if marks:
                marked[cell >> 6] |= <uint64_t>1 << (cell & 63)


cdef inline void add_rows(
    const BandWork* work,
    const uint32_t* rows,
    Py_ssize_t n,
    const uint8_t* selected,
    const int64_t* row_cells,
    int64_t* total,
    bint marks,
    int words,
) noexcept nogil:
    """Add the selected among some rows to the table, and to `total`."""
    cdef uint32_t[LISTED_ROWS + ROWS_AHEAD] listed
    cdef Py_ssize_t start, i, count
    for start from 0 <= start < n by LISTED_ROWS:
        count = 0
        for i in range(start, min(start + LISTED_ROWS, n)):
            listed[count] = rows[i]
            count += 1 if selected == NULL else selected[rows[i]]
        for i in range(ROWS_AHEAD):
            listed[count + i] = rows[start]
        add_listed_rows(work, listed, count, row_cells, total, marks, words)


cdef inline bint take_marked(BandWork* work, CellList* own, int words) noexcept nogil:
    """Move the marked cells of the table to a list."""
    cdef int64_t[4] zero = [0, 0, 0, 0]
    cdef Py_ssize_t i, cell, n = 0, n_words = (work.band.n_cells + 63) // 64
    cdef uint64_t word
    for i in range(n_words):
        n += count_bits_set(work.marks[i])
    if not resize_list(own, n, words):
        return False
    cdef uint32_t* keys = own.keys
    cdef int64_t* cells = own.cells
    cdef int64_t* table = work.table
    own.n, n = n, 0
    for i in range(n_words):
        word, work.marks[i] = work.marks[i], 0
        while word:
            keys[n] = 2 * (64 * i + lowest_bit(word))
            word, n = word & (word - 1), n + 1
    for i in range(n):
        cell = keys[i] >> 1
        copy_cell(cells + i * words, table + cell * words, words)
        copy_cell(table + cell * words, zero, words)
    return True


cdef inline bint take_filled(
    BandWork* work, CellList* own, Packing packing, int words
) noexcept nogil:
    """Move every cell of the table that has rows to a list."""
    cdef int64_t[4] zero = [0, 0, 0, 0]
    cdef Py_ssize_t cell, n = 0
    if not resize_list(own, work.band.n_cells, words):
        return False
    cdef uint32_t* keys = own.keys
    cdef int64_t* cells = own.cells
    cdef int64_t* table = work.table
    for cell in range(work.band.n_cells):
        keys[n] = 2 * cell
        copy_cell(cells + n * words, table + cell * words, words)
        n += cell_count(table + cell * words, packing, words) != 0
        copy_cell(table + cell * words, zero, words)
    own.n = n
    return True


cdef inline Py_ssize_t find_cell(const CellList* own, Py_ssize_t cell) noexcept nogil:
    """Return the first place in a list that is not before a cell."""
    cdef Py_ssize_t low = 0, high = own.n, middle
    while low < high:
        middle = (low + high) // 2
        if own.keys[middle] >> 1 < cell:
            low = middle + 1
        else:
            high = middle
    return low


cdef inline void subtract_list(CellList* parent, const CellList* child, int words) noexcept nogil:
    """The parent's list has every cell of the child's, but those of dropped segments."""
    cdef const uint32_t* keys = parent.keys
    cdef int64_t* cells = parent.cells
    cdef Py_ssize_t i, k, at = 0, guess, last = parent.n - 1
    cdef uint32_t key
    cdef int passed
    if parent.n == 0:
        return
    for i in range(child.n):
        key = child.keys[i]
        if key < keys[at] & ~1u:
            continue
        guess = min(at + (key >> 1) - (keys[at] >> 1), last)  # right if the list has no gap there
        if keys[guess] & ~1u != key:
            while at + WINDOW <= last and keys[at + WINDOW] < key:
                at += WINDOW
            passed = 0
            for k in range(WINDOW):
                passed += keys[at + k] < key
            guess = min(at + passed, last)
        at = guess
        if keys[at] & ~1u == key:
            for k in range(words):
                cells[at * words + k] -= child.cells[i * words + k]


cdef inline void prune_list(
    CellList* own,
    const uint32_t* segments,
    const uint8_t* in_tree,
    int64_t floor,
    Packing packing,
    int words,
) noexcept nogil:
    """Drop empty cells, and the segments that cannot be split. Flag where the others start."""
    cdef uint32_t* keys = own.keys
    cdef int64_t* cells = own.cells
    cdef Py_ssize_t i, n = 0, start = 0
    cdef int64_t count, rows = 0, is_same
    cdef uint32_t key, segment, previous = 0
    for i in range(own.n):  # by masks, as no branch could be predicted
        key = keys[i] & ~1u
        segment = segments[key >> 1]
        is_same, previous = -<int64_t>(segment == previous), segment
        n -= (n - start) & ~is_same & -<int64_t>(rows < floor)
        start += (n - start) & ~is_same
        count = cell_count(cells + i * words, packing, words) & -<int64_t>in_tree[segment >> 1]
        rows = (rows & is_same) + count
        keys[n] = key | (n == start)
        copy_cell(cells + n * words, cells + i * words, words)
        n += count != 0
    own.n = n if rows >= floor else start
    for i in range(WINDOW):
        keys[own.n + i] = <uint32_t>-1
