# Summing rows into histograms.
#
# A block of a node's rows is gathered into strips of 8 columns, and each strip is added to 8
# tables that stay in the first-level cache. A finished table is accumulated, subtracted from the
# parent's and scanned while it is still there. Gathering waits on memory and adding does not, so
# the next block's rows are requested while this one is added.

ctypedef void (*Adder)(
    int64_t* tables,
    const uint8_t** columns,
    const int64_t* cells,
    int64_t n,
    const char** lines,
    int64_t pace,
) noexcept nogil

cdef extern from "adders.h" nogil:
    enum:
        STRIP, TABLE_STRIDE, ROWS_PER_REQUEST

    ctypedef enum Spacing:
        CONSECUTIVE, GATHERED, ADJACENT

    int adder_width(int width, int words)
    Adder adder_for(int width, Spacing spacing, int words)
    int fetch_add "__sync_fetch_and_add"(int* counter, int amount)


cdef extern from "gather.h" nogil:
    enum:
        PREFETCH_ROWS

    ctypedef struct Gather:
        const uint64_t* panel
        int64_t width, first, last
        uint64_t* strips
        int64_t stride
        const int64_t* cells
        int64_t* gathered_cells

    void gather_rows(Gather gather, const uint32_t* rows, int64_t n, int words)


cdef enum:
    FILL_BLOCK = STRETCH_ROWS
    STRIP_STRIDE = FILL_BLOCK + 8  # the padding spreads strips over the cache's sets
    MOST_LINES = 3 * FILL_BLOCK  # an adder may read past the last
    CACHED_BYTES = 1 << 20  # bins this small stay in the second-level cache anyway
    LEAST_COMPACT_ROWS = 512  # to repay spilling the compact tables


cdef struct Scratch:
    # One thread's buffers.
    uint64_t* strips  # (PANEL // STRIP, STRIP_STRIDE)
    int64_t* gathered_cells  # FILL_BLOCK
    int64_t* widened_cells  # FILL_BLOCK
    uint32_t* rows  # of two blocks
    const char** lines  # MOST_LINES
    int64_t* tables  # zero between jobs
    int64_t* compact_tables  # zero between jobs
    bint has_compact_sums  # the compact tables are not zero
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


cdef struct Block:
    # Up to FILL_BLOCK rows of a job. Those that are not gathered are consecutive.
    Job* job
    const uint32_t* rows
    Py_ssize_t n
    bint is_gathered, is_first, is_last
    int shard  # where the job goes on
    Py_ssize_t position


cdef struct Ahead:
    # The next block's cache lines that are still to be requested.
    const char** lines
    const char** end
    Py_ssize_t pace  # see `Adder`


cdef struct Filler:
    Bins bins
    Shards shards
    Scanner scanner
    RowCells cells
    const Buffer* slots
    const uint8_t* in_tree  # a flag a feature
    Py_ssize_t table_stride  # cells from one bundle's table to the next
    Py_ssize_t part_stride  # words from one job's partial tables to the next
    bint all_rows  # node 0 holds every row


cdef inline void add_strip(
    int64_t* tables,
    const uint8_t** columns,
    const int64_t* cells,
    Py_ssize_t n,
    int width,
    bint is_gathered,
    Ahead* ahead,
    int words,
) noexcept nogil:
    """Add n rows of up to STRIP columns."""
    cdef int done
    cdef Spacing spacing
    cdef Py_ssize_t pace
    while width:
        done = adder_width(width, words)
        spacing = CONSECUTIVE
        if is_gathered:
            spacing = ADJACENT if columns[done - 1] - columns[0] == done - 1 else GATHERED
        pace = ahead.pace if ahead.lines < ahead.end else 0
        adder_for(done, spacing, words)(tables, columns, cells, n, ahead.lines, pace)
        ahead.lines += n // ROWS_PER_REQUEST * pace
        tables += done * TABLE_STRIDE * words
        columns += done
        width -= done


cdef inline void gather(const Filler* filler, const Block* block, Scratch* scratch) noexcept nogil:
    cdef const Job* job = block.job
    cdef Py_ssize_t panel = job.bundles[0] // PANEL
    gather_rows(
        Gather(
            <const uint64_t*>(filler.bins.panels + panel * PANEL * filler.bins.n_rows),
            panel_width(&filler.bins, panel) // STRIP,
            job.bundles[0] % PANEL // STRIP,
            job.bundles[job.n_bundles - 1] % PANEL // STRIP,
            scratch.strips,
            STRIP_STRIDE,
            filler.cells.data,
            scratch.gathered_cells,
        ),
        block.rows,
        block.n,
        filler.cells.words,
    )


cdef inline void scan_task(
    const Filler* filler, Job* job, int feature, const int64_t* own, Scratch* scratch, int words
) noexcept nogil:
    """Scan a feature's histogram of the filled node, then derive and scan its sibling's."""
    cdef const Search* derived = &job.task.derived
    cdef int n_bins = filler.bins.count[feature]
    cdef Py_ssize_t b
    cdef int64_t* sibling = scratch.histograms + n_bins * words
    scan_feature(own, n_bins, feature, &job.task.filled, &filler.scanner, &job.best[0], words)
    if derived.node < 0:
        return
    cdef int64_t* parent = <int64_t*>filler.slots[derived.slot].data
    parent += filler.bins.first[feature] * words
    if derived.keep:
        sibling = parent
        for b in range(n_bins * words):
            parent[b] -= own[b]
    else:
        for b in range(n_bins * words):
            sibling[b] = parent[b] - own[b]
    scan_feature(sibling, n_bins, feature, derived, &filler.scanner, &job.best[1], words)


cdef inline void finish_table(
    const Filler* filler, Job* job, int feature, int64_t* table, Scratch* scratch, int words
) noexcept nogil:
    """Turn a feature's table into the histograms of a task, clear it, and scan them."""
    cdef const Search* filled = &job.task.filled
    cdef const Search* derived = &job.task.derived
    cdef int n_bins = filler.bins.count[feature]
    cdef Py_ssize_t b, i, at = filler.bins.first[feature] * words
    cdef Py_ssize_t size = n_bins * words, lined = size - size % 8
    cdef int64_t[4] running = [0, 0, 0, 0]
    cdef int64_t* own = scratch.histograms
    if filled.keep:
        own = <int64_t*>filler.slots[filled.slot].data + at
    cdef const int64_t* parent = own
    if derived.node >= 0:
        parent = <int64_t*>filler.slots[derived.slot].data + at
    for b from 0 <= b < lined by 8:
        prefetch(own + size + b)  # for the next feature, whose cells follow
        prefetch(parent + size + b)
        for i in range(8 // words):
            add_cell(running, table + b + i * words, words)
            copy_cell(own + b + i * words, running, words)
    for b in range(lined // words, n_bins):
        add_cell(running, table + b * words, words)
        copy_cell(own + b * words, running, words)
    memset(table, 0, n_bins * words * sizeof(int64_t))
    scan_task(filler, job, feature, own, scratch, words)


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


cdef void spill_tables(
    const Filler* filler, const int32_t* bundles, int n, int64_t* compact, int64_t* tables, bint all
) noexcept nogil:
    """Move the sums of n compact tables to the full-width ones: all, or those that need it."""
    cdef Packing packing = filler.scanner.packing
    cdef int k, size
    for k in range(n):
        size = filler.bins.bundles[bundles[k]].size
        if all or needs_spill(compact, size):
            spill(compact, size, packing, tables)
        compact += TABLE_STRIDE
        tables += TABLE_STRIDE * packing.words


cdef void add_block(
    const Filler* filler, const Block* block, Ahead* ahead, int64_t* tables, Scratch* scratch
) noexcept nogil:
    """Add a block to its job's tables, and finish each strip that this completes.

    If the block is the whole node, all its strips use the first strip's tables.
    """
    cdef Job* job = block.job
    cdef const uint8_t* columns[STRIP]
    cdef int32_t[MOST_STRETCHES + 1] bounds
    cdef int first, width, k, bundle, stretch, n_stretches = 0
    cdef int words = filler.scanner.packing.words, n, step = STRIP if block.is_gathered else 1
    cdef bint finishes = block.is_last and job.partial == NULL
    cdef const int64_t* cells = scratch.gathered_cells
    cdef int64_t* compact = scratch.compact_tables
    if block.is_gathered:
        gather(filler, block, scratch)
    elif block.n:
        cells = filler.cells.data + <Py_ssize_t>block.rows[0] * filler.cells.words
    if filler.cells.words < words:
        bounds[0] = 0
        if block.n >= LEAST_COMPACT_ROWS or scratch.has_compact_sums:
            n_stretches = cut_stretches(cells, block.n, &bounds[1]) if block.n else 0
        if n_stretches:
            scratch.has_compact_sums = True
        else:
            widen_cells(cells, block.n, filler.scanner.packing, scratch.widened_cells)
            cells = scratch.widened_cells

    for first from 0 <= first < job.n_bundles by STRIP:
        width = min(<int>STRIP, job.n_bundles - first)
        for k in range(width if block.n else 0):
            bundle = job.bundles[first + k]
            if block.is_gathered:
                columns[k] = <uint8_t*>(scratch.strips + bundle % PANEL // STRIP * STRIP_STRIDE)
                columns[k] += bundle % STRIP
            else:
                columns[k] = filler.bins.bundles[bundle].column + block.rows[0]
        if block.n and not n_stretches:
            add_strip(tables, columns, cells, block.n, width, block.is_gathered, ahead, words)
        for stretch in range(n_stretches):
            n = bounds[stretch + 1] - bounds[stretch]
            add_strip(
                compact, columns, cells + bounds[stretch], n, width, block.is_gathered, ahead, 1
            )
            for k in range(width):
                columns[k] += n * step
            if not block.is_last or stretch + 1 < n_stretches:
                spill_tables(filler, job.bundles + first, width, compact, tables, False)
        if block.is_last and scratch.has_compact_sums:
            spill_tables(filler, job.bundles + first, width, compact, tables, True)
        if finishes:
            finish_tables(filler, job, first, width, tables, scratch)
        if not (finishes and block.is_first):
            tables += STRIP * TABLE_STRIDE * words
        if not (block.is_last and block.is_first):
            compact += STRIP * TABLE_STRIDE
    scratch.has_compact_sums &= not block.is_last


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
            add_cell(table + column[row] * words, filler.cells.data + row * words, words)


cdef Block first_block(const Filler* filler, Job* job, uint32_t* buffer) noexcept nogil:
    cdef bint is_gathered = job.task.filled.node != 0 or not filler.all_rows
    cdef Block block = Block(job, NULL, 0, is_gathered, True, False, job.first_shard, 0)
    list_rows(&filler.shards, &block, buffer)
    return block


cdef void list_rows(const Shards* shards, Block* block, uint32_t* buffer) noexcept nogil:
    """Give a block the next rows of its job. Only a job without rows has an empty block."""
    cdef const Run* run
    cdef const uint32_t* rows
    cdef Py_ssize_t n
    block.rows = buffer
    block.n = 0
    while block.shard < block.job.end_shard:
        run = run_of(shards, block.job.task.filled.node, block.shard, False)
        rows, n = shards.rows + run.begin + block.position, run.end - run.begin - block.position
        if n == 0:
            block.shard, block.position = block.shard + 1, 0
            continue
        if block.n == FILL_BLOCK or (block.n and not block.is_gathered):
            return
        if block.is_gathered:
            n = min(n, FILL_BLOCK - block.n)
            memcpy(buffer + block.n, rows, n * sizeof(uint32_t))
        else:
            n = min(n, shards.block - block.position % shards.block, <Py_ssize_t>FILL_BLOCK)
            block.rows = rows
        block.n, block.position = block.n + n, block.position + n
    block.is_last = True


cdef Ahead look_ahead(
    const Filler* filler, const Block* current, const Block* block, const char** lines
) noexcept nogil:
    """List where a block's bins and cells are, to be requested while `current` is added."""
    cdef const Bins* bins = &filler.bins
    if block.job == NULL or not block.is_gathered or bins.n_rows * bins.n_bundles <= CACHED_BYTES:
        return Ahead(lines, lines, 0)
    cdef Py_ssize_t i, n = block.n, panel = block.job.bundles[0] // PANEL
    cdef uint32_t width = panel_width(bins, panel), size = 8 * filler.cells.words
    cdef const char* source = <const char*>bins.panels + panel * PANEL * bins.n_rows
    cdef const char* cells = <const char*>filler.cells.data
    cdef const uint32_t* rows = block.rows
    for i in range(n):
        lines[2 * i] = source + <size_t>rows[i] * width
        lines[2 * i + 1] = cells + <size_t>rows[i] * size
    cdef Py_ssize_t per_adder = adder_width(STRIP, filler.cells.words)
    cdef Py_ssize_t n_requests = (current.job.n_bundles + per_adder - 1) // per_adder
    n_requests *= current.n // ROWS_PER_REQUEST
    return Ahead(lines, lines + 2 * n, min(2 * n // (n_requests + 1) + 1, <int>ROWS_PER_REQUEST))


cdef void run_jobs(
    const Filler* filler, Job* jobs, int n_jobs, int first, int* tickets, Scratch* scratch
) noexcept nogil:
    """Run job `first`, and then those that `tickets` hands out."""
    cdef Block block, following = first_block(filler, &jobs[first], scratch.rows)
    cdef Ahead ahead
    cdef Job* job
    cdef int64_t* tables
    cdef int ticket, side = 0
    while following.job != NULL:
        block, job, side = following, following.job, 1 - side
        if not block.is_last:
            following.is_first = False
            list_rows(&filler.shards, &following, scratch.rows + side * FILL_BLOCK)
        else:
            ticket = fetch_add(tickets, 1)
            following.job = NULL
            if ticket < n_jobs:
                following = first_block(filler, &jobs[ticket], scratch.rows + side * FILL_BLOCK)

        tables = scratch.tables if job.partial == NULL else job.partial
        if filler.bins.two_bytes:
            add_two_byte_rows(filler, job, tables, block.rows, block.n)
            if block.is_last and job.partial == NULL:
                finish_tables(filler, job, 0, job.n_bundles, tables, scratch)
        else:
            ahead = look_ahead(filler, &block, &following, scratch.lines)
            add_block(filler, &block, &ahead, tables, scratch)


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
