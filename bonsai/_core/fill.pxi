# Summing rows into histograms.
#
# A block of a node's rows is gathered into strips of 8 columns, and each strip is added to 8
# tables that stay in the first-level cache. A finished table is accumulated, subtracted from the
# parent's and scanned while it is still there.

cdef enum:
    STRIP = 8
    FILL_BLOCK = 2048
    STRIP_STRIDE = FILL_BLOCK + 8  # the padding spreads strips, and tables, over the cache's sets
    TABLE_STRIDE = 256 + 8
    PREFETCH_ROWS = 32


cdef struct Scratch:
    # One thread's buffers.
    uint64_t* strips  # (PANEL // STRIP, STRIP_STRIDE)
    int64_t* cells  # FILL_BLOCK cells
    int64_t* tables  # zero between jobs
    int64_t* member_table  # of one feature of a bundle; zero between uses
    int64_t* histograms  # two of one feature, for nodes that are not kept


cdef struct Job:
    # A task's rows in some shards, over some bundles of one panel.
    Task* task
    const int32_t* bundles
    int n_bundles
    int first_shard, end_shard
    int64_t* partial  # if the job holds only part of the rows: the tables to leave its sums in
    int n_parts  # in the job that merges such tables
    Split[2] best  # of the filled node and of the derived one


cdef struct Filler:
    Bins bins
    Shards shards
    Scanner scanner
    const int64_t* cells  # one a row
    const Buffer* slots
    const uint8_t* in_tree  # a flag a feature
    Py_ssize_t table_stride  # cells from one bundle's table to the next
    Py_ssize_t part_stride  # words from one job's partial tables to the next
    bint all_rows  # node 0 holds every row


cdef inline void add_columns(
    int64_t* tables,
    const uint8_t** sources,
    const int64_t* cells,
    Py_ssize_t n,
    int width,
    int step,
    int words,
) noexcept nogil:
    cdef const uint8_t* columns[STRIP]
    cdef int64_t[4] cell
    cdef Py_ssize_t i, k
    for k in range(width):
        columns[k] = sources[k]
    for i in range(n):
        copy_cell(cell, cells + i * words, words)
        for k in range(width):
            add_cell(tables + (k * TABLE_STRIDE + columns[k][i * step]) * words, cell, words)


cdef inline void add_any_columns(
    int64_t* tables,
    const uint8_t** columns,
    const int64_t* cells,
    Py_ssize_t n,
    int width,
    int step,
    int words,
) noexcept nogil:
    cdef int done
    while width:
        if width == 8 and words == 1:
            done = 8
            add_columns(tables, columns, cells, n, 8, step, words)
        elif width >= 4:
            done = 4
            add_columns(tables, columns, cells, n, 4, step, words)
        elif width >= 2:
            done = 2
            add_columns(tables, columns, cells, n, 2, step, words)
        else:
            done = 1
            add_columns(tables, columns, cells, n, 1, step, words)
        tables += done * TABLE_STRIDE * words
        columns += done
        width -= done


cdef void add_strip(
    int64_t* tables,
    const uint8_t** columns,
    const int64_t* cells,
    Py_ssize_t n,
    int width,
    bint gathered,
    int words,
) noexcept nogil:
    """Add n rows of up to STRIP columns. Each call below compiles to loops of its own."""
    if gathered and words == 1:
        add_any_columns(tables, columns, cells, n, width, STRIP, 1)
    elif gathered and words == 2:
        add_any_columns(tables, columns, cells, n, width, STRIP, 2)
    elif gathered:
        add_any_columns(tables, columns, cells, n, width, STRIP, 4)
    elif words == 1:
        add_any_columns(tables, columns, cells, n, width, 1, 1)
    elif words == 2:
        add_any_columns(tables, columns, cells, n, width, 1, 2)
    else:
        add_any_columns(tables, columns, cells, n, width, 1, 4)


cdef inline void gather(
    const Filler* filler,
    const Job* job,
    const uint32_t* rows,
    Py_ssize_t n,
    Py_ssize_t n_readable,
    uint64_t* strips,
    int64_t* gathered_cells,
    int words,
) noexcept nogil:
    cdef Py_ssize_t panel = job.bundles[0] // PANEL, i, strip, row
    cdef Py_ssize_t width = panel_width(&filler.bins, panel) // STRIP
    cdef Py_ssize_t first = job.bundles[0] % PANEL // STRIP
    cdef Py_ssize_t last = job.bundles[job.n_bundles - 1] % PANEL // STRIP
    cdef const int64_t* cells = filler.cells
    cdef const uint64_t* source = <const uint64_t*>(
        filler.bins.panels + panel * PANEL * filler.bins.n_rows
    )
    for i in range(n):
        row = rows[min(i + PREFETCH_ROWS, n_readable - 1)]
        prefetch(source + row * width)
        prefetch(cells + row * words)
        row = rows[i]
        copy_cell(gathered_cells + i * words, cells + row * words, words)
        for strip in range(PANEL // STRIP):
            if first <= strip <= last:
                strips[strip * STRIP_STRIDE + i] = source[row * width + strip]


cdef inline void finish_table(
    const Filler* filler, Job* job, int feature, int64_t* table, Scratch* scratch, int words
) noexcept nogil:
    """Turn a feature's table into the histograms of a task, clear it, and scan them."""
    cdef const Search* filled = &job.task.filled
    cdef const Search* derived = &job.task.derived
    cdef int n_bins = filler.bins.count[feature]
    cdef Py_ssize_t b, at = filler.bins.first[feature] * words
    cdef int64_t[4] running = [0, 0, 0, 0]
    cdef int64_t* own = scratch.histograms
    cdef int64_t* sibling = own + n_bins * words
    cdef int64_t* parent
    if filled.keep:
        own = <int64_t*>filler.slots[filled.slot].data + at
    for b in range(n_bins):
        add_cell(running, table + b * words, words)
        copy_cell(own + b * words, running, words)
    memset(table, 0, n_bins * words * sizeof(int64_t))
    scan_feature(own, n_bins, feature, filled, &filler.scanner, &job.best[0], words)
    if derived.node < 0:
        return
    parent = <int64_t*>filler.slots[derived.slot].data + at
    if derived.keep:
        sibling = parent
        for b in range(n_bins * words):
            parent[b] -= own[b]
    else:
        for b in range(n_bins * words):
            sibling[b] = parent[b] - own[b]
    scan_feature(sibling, n_bins, feature, derived, &filler.scanner, &job.best[1], words)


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
    const Filler* filler,
    Job* job,
    const Bundle* bundle,
    int64_t* table,
    Scratch* scratch,
    int words,
) noexcept nogil:
    cdef int member, feature, rest = bundle.size
    cdef int64_t* own = table if bundle.n_features == 1 else scratch.member_table
    for member in range(bundle.n_features - 1, -1, -1):
        feature = bundle.features[member]
        if own != table:
            rest //= filler.bins.radix[feature]
            take_top_digit(table, rest, filler.bins.radix[feature], own, words)
        if filler.in_tree[feature]:
            finish_table(filler, job, feature, own, scratch, words)
        else:
            memset(own, 0, filler.bins.radix[feature] * words * sizeof(int64_t))
    if own != table:
        memset(table, 0, bundle.size * words * sizeof(int64_t))


cdef void finish_tables(
    const Filler* filler, Job* job, int first, int n, int64_t* tables, Scratch* scratch
) noexcept nogil:
    cdef int k, words = filler.scanner.packing.words
    cdef const Bundle* bundle
    cdef int64_t* table
    for k in range(n):
        bundle = &filler.bins.bundles[job.bundles[first + k]]
        table = tables + k * filler.table_stride * words
        if words == 1:
            finish_bundle(filler, job, bundle, table, scratch, 1)
        elif words == 2:
            finish_bundle(filler, job, bundle, table, scratch, 2)
        else:
            finish_bundle(filler, job, bundle, table, scratch, 4)


cdef void add_block(
    const Filler* filler,
    Job* job,
    int64_t* tables,
    Scratch* scratch,
    Py_ssize_t first_row,
    Py_ssize_t n,
    bint is_whole_node,
) noexcept nogil:
    """Add n consecutive rows, or the gathered ones if `first_row` is -1.

    If they are the whole node, each strip is finished at once and all use the same tables.
    """
    cdef const uint8_t* columns[STRIP]
    cdef int first, width, k, bundle, words = filler.scanner.packing.words
    cdef const int64_t* cells = scratch.cells
    if first_row >= 0:
        cells = filler.cells + first_row * words
    for first from 0 <= first < job.n_bundles by STRIP:
        width = min(<int>STRIP, job.n_bundles - first)
        for k in range(width):
            bundle = job.bundles[first + k]
            if first_row < 0:
                columns[k] = <uint8_t*>(scratch.strips + bundle % PANEL // STRIP * STRIP_STRIDE)
                columns[k] += bundle % STRIP
            else:
                columns[k] = filler.bins.bundles[bundle].column + first_row
        add_strip(tables, columns, cells, n, width, first_row < 0, words)
        if is_whole_node:
            finish_tables(filler, job, first, width, tables, scratch)
        else:
            tables += STRIP * TABLE_STRIDE * words


cdef void add_two_byte_rows(
    const Filler* filler, const Job* job, int64_t* tables, const uint32_t* rows, Py_ssize_t n
) noexcept nogil:
    cdef int words = filler.scanner.packing.words
    cdef Py_ssize_t k, i, row
    cdef const uint16_t* column
    cdef int64_t* table
    for k in range(job.n_bundles):
        column = <const uint16_t*>filler.bins.bundles[job.bundles[k]].column
        table = tables + k * filler.table_stride * words
        for i in range(n):
            row = rows[i]
            add_cell(table + column[row] * words, filler.cells + row * words, words)


cdef void run_job(const Filler* filler, Job* job, Scratch* scratch) noexcept nogil:
    cdef int shard, node = job.task.filled.node, words = filler.scanner.packing.words
    cdef int64_t* tables = scratch.tables if job.partial == NULL else job.partial
    cdef Py_ssize_t held = 0, n, n_left
    cdef const uint32_t* rows
    cdef const Run* run
    cdef bint is_whole_node = job.partial == NULL and job.task.filled.total.n < FILL_BLOCK
    for shard in range(job.first_shard, job.end_shard):
        run = run_of(&filler.shards, node, shard, False)
        rows, n_left = filler.shards.rows + run.begin, run.end - run.begin
        while n_left:
            n = min(n_left, FILL_BLOCK - held)
            if filler.bins.two_bytes:
                add_two_byte_rows(filler, job, tables, rows, n)
            elif node == 0 and filler.all_rows:
                n = min(n_left, filler.shards.block)
                add_block(filler, job, tables, scratch, rows[0], n, False)
            else:
                if words == 1:
                    gather(
                        filler, job, rows, n, n_left, scratch.strips + held, scratch.cells + held, 1
                    )
                else:
                    gather(
                        filler,
                        job,
                        rows,
                        n,
                        n_left,
                        scratch.strips + held,
                        scratch.cells + held * words,
                        2 if words == 2 else 4,
                    )
                held += n
            rows, n_left = rows + n, n_left - n
            if held == FILL_BLOCK:
                add_block(filler, job, tables, scratch, -1, held, False)
                held = 0
    if held:
        add_block(filler, job, tables, scratch, -1, held, is_whole_node)
    if job.partial == NULL and not (held and is_whole_node):
        finish_tables(filler, job, 0, job.n_bundles, tables, scratch)


cdef void merge_parts(const Filler* filler, Job* job, Scratch* scratch) noexcept nogil:
    """Add the partial tables of some bundles together, clearing them, and finish them."""
    cdef Py_ssize_t k, part, i, size, words = filler.scanner.packing.words
    cdef int64_t* table
    cdef int64_t* other
    for k in range(job.n_bundles):
        table = job.partial + k * filler.table_stride * words
        size = filler.bins.bundles[job.bundles[k]].size * words
        for part in range(1, job.n_parts):
            other = table + part * filler.part_stride
            for i in range(size):
                table[i] += other[i]
                other[i] = 0
        finish_tables(filler, job, k, 1, table, scratch)
