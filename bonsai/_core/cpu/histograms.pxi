# Summing rows into histograms.
#
# A block of a node's rows is gathered into strips of 8 columns, and each strip is added to 8
# tables that stay in the first-level cache. Gathering waits on memory and adding does not, so the
# next block's rows are requested while this one is added. Two-byte columns are read where they lie.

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
        STRIP, ROWS_PER_REQUEST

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
    BLOCK_ROWS = STRETCH_ROWS
    STRIP_STRIDE = BLOCK_ROWS + 8  # the padding spreads strips over the cache's sets
    MOST_LINES = 3 * BLOCK_ROWS  # an adder may read past the last
    CACHED_BYTES = 1 << 20  # bins this small stay in the second-level cache anyway
    LEAST_COMPACT_ROWS = 512  # to repay spilling the compact tables


cdef struct Block:
    # Up to BLOCK_ROWS rows of a job. Those that are not gathered are consecutive.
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


cdef inline void gather(
    const Builder* builder, const Block* block, Scratch* scratch
) noexcept nogil:
    cdef const Job* job = block.job
    cdef Py_ssize_t panel = job.bundles[0] // PANEL
    gather_rows(
        Gather(
            <const uint64_t*>(builder.bins.panels + panel * PANEL * builder.bins.n_rows),
            panel_width(&builder.bins, panel) // STRIP,
            job.bundles[0] % PANEL // STRIP,
            job.bundles[job.n_bundles - 1] % PANEL // STRIP,
            scratch.strips,
            STRIP_STRIDE,
            builder.cells.data,
            scratch.gathered_cells,
        ),
        block.rows,
        block.n,
        builder.cells.words,
    )


cdef void spill_tables(
    const Builder* builder,
    const int32_t* bundles,
    int n,
    int64_t* compact,
    int64_t* tables,
    bint all,
) noexcept nogil:
    """Move the sums of n compact tables to the full-width ones: all, or those that need it."""
    cdef Packing packing = builder.scanner.packing
    cdef int k, size
    for k in range(n):
        size = builder.bins.bundles[bundles[k]].size
        if all or needs_spill(compact, size):
            spill(compact, size, packing, tables)
        compact += TABLE_STRIDE
        tables += TABLE_STRIDE * packing.words


cdef void add_block(
    const Builder* builder, const Block* block, Ahead* ahead, int64_t* tables, Scratch* scratch
) noexcept nogil:
    """Add a block to its job's tables, and finish each strip that this completes.

    If the block is the whole node, all its strips use the first strip's tables.
    """
    cdef Job* job = block.job
    cdef const uint8_t* columns[STRIP]
    cdef int32_t[MOST_STRETCHES + 1] bounds
    cdef int first, width, k, bundle, stretch, n_stretches = 0
    cdef int words = builder.scanner.packing.words, n, step = STRIP if block.is_gathered else 1
    cdef bint finishes = block.is_last and job.partial == NULL
    cdef const int64_t* cells = scratch.gathered_cells
    cdef int64_t* compact = scratch.compact_tables
    if block.is_gathered:
        gather(builder, block, scratch)
    elif block.n:
        cells = builder.cells.data + <Py_ssize_t>block.rows[0] * builder.cells.words
    if builder.cells.words < words:
        bounds[0] = 0
        if block.n >= LEAST_COMPACT_ROWS or scratch.has_compact_sums:
            n_stretches = cut_stretches(cells, block.n, &bounds[1]) if block.n else 0
        if n_stretches:
            scratch.has_compact_sums = True
        else:
            widen_cells(cells, block.n, builder.scanner.packing, scratch.widened_cells)
            cells = scratch.widened_cells

    for first from 0 <= first < job.n_bundles by STRIP:
        width = min(<int>STRIP, job.n_bundles - first)
        for k in range(width if block.n else 0):
            bundle = job.bundles[first + k]
            if block.is_gathered:
                columns[k] = <uint8_t*>(scratch.strips + bundle % PANEL // STRIP * STRIP_STRIDE)
                columns[k] += bundle % STRIP
            else:
                columns[k] = builder.bins.bundles[bundle].column + block.rows[0]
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
                spill_tables(builder, job.bundles + first, width, compact, tables, False)
        if block.is_last and scratch.has_compact_sums:
            spill_tables(builder, job.bundles + first, width, compact, tables, True)
        if finishes:
            finish_tables(builder, job, first, width, tables, scratch)
        if not (finishes and block.is_first):
            tables += STRIP * TABLE_STRIDE * words
        if not (block.is_last and block.is_first):
            compact += STRIP * TABLE_STRIDE
    scratch.has_compact_sums &= not block.is_last


cdef inline void add_wide_column(
    const uint16_t* column, const Block* block, const int64_t* cells, int64_t* table, int words
) noexcept nogil:
    cdef const uint32_t* rows = block.rows
    cdef Py_ssize_t i, n = block.n
    for i in range(n):
        add_cell(table + column[rows[i]] * words, cells + i * words, words)


cdef void add_wide_block(
    const Builder* builder, const Block* block, int64_t* tables, Scratch* scratch
) noexcept nogil:
    """Add a block to the tables of two-byte columns, and finish each that this completes."""
    cdef Job* job = block.job
    cdef int k, words = builder.scanner.packing.words
    cdef Py_ssize_t i, row, row_words = builder.cells.words
    cdef int64_t* cells = scratch.gathered_cells
    cdef const uint16_t* column
    for i in range(block.n):
        row = block.rows[i]
        copy_cell(cells + i * row_words, builder.cells.data + row * row_words, row_words)
    if row_words < words:
        widen_cells(cells, block.n, builder.scanner.packing, scratch.widened_cells)
        cells = scratch.widened_cells
    for k in range(job.n_bundles):
        column = <const uint16_t*>builder.bins.bundles[job.bundles[k]].column
        if words == 1:
            add_wide_column(column, block, cells, tables, 1)
        elif words == 2:
            add_wide_column(column, block, cells, tables, 2)
        else:
            add_wide_column(column, block, cells, tables, 4)
        if block.is_last and job.partial == NULL:
            finish_tables(builder, job, k, 1, tables, scratch)
        if not (block.is_first and block.is_last and job.partial == NULL):
            tables += builder.bins.wide_stride * words


cdef Block first_block(const Builder* builder, Job* job, uint32_t* buffer) noexcept nogil:
    cdef bint is_gathered = job.pair.built.node != 0 or not builder.all_rows
    cdef Block block = Block(job, NULL, 0, is_gathered, True, False, job.first_shard, 0)
    list_rows(&builder.shards, &block, buffer)
    return block


cdef void list_rows(const Shards* shards, Block* block, uint32_t* buffer) noexcept nogil:
    """Give a block the next rows of its job. Only a job without rows has an empty block."""
    cdef const Run* run
    cdef const uint32_t* rows
    cdef Py_ssize_t n
    block.rows = buffer
    block.n = 0
    while block.shard < block.job.end_shard:
        run = run_of(shards, block.job.pair.built.node, block.shard, False)
        rows, n = shards.rows + run.begin + block.position, run.end - run.begin - block.position
        if n == 0:
            block.shard, block.position = block.shard + 1, 0
            continue
        if block.n == BLOCK_ROWS or (block.n and not block.is_gathered):
            return
        if block.is_gathered:
            n = min(n, BLOCK_ROWS - block.n)
            memcpy(buffer + block.n, rows, n * sizeof(uint32_t))
        else:
            n = min(n, shards.block - block.position % shards.block, <Py_ssize_t>BLOCK_ROWS)
            block.rows = rows
        block.n, block.position = block.n + n, block.position + n
    block.is_last = True


cdef Ahead look_ahead(
    const Builder* builder, const Block* current, const Block* block, const char** lines
) noexcept nogil:
    """List where a block's bins and cells are, to be requested while `current` is added."""
    cdef const Bins* bins = &builder.bins
    if block.job == NULL or not block.is_gathered or block.job.bundles[0] >= bins.n_narrow:
        return Ahead(lines, lines, 0)
    if bins.n_rows * bins.n_narrow <= CACHED_BYTES:
        return Ahead(lines, lines, 0)
    cdef Py_ssize_t i, n = block.n, panel = block.job.bundles[0] // PANEL
    cdef uint32_t width = panel_width(bins, panel), size = 8 * builder.cells.words
    cdef const char* source = <const char*>bins.panels + panel * PANEL * bins.n_rows
    cdef const char* cells = <const char*>builder.cells.data
    cdef const uint32_t* rows = block.rows
    for i in range(n):
        lines[2 * i] = source + <size_t>rows[i] * width
        lines[2 * i + 1] = cells + <size_t>rows[i] * size
    cdef Py_ssize_t per_adder = adder_width(STRIP, builder.cells.words)
    cdef Py_ssize_t n_requests = (current.job.n_bundles + per_adder - 1) // per_adder
    n_requests *= current.n // ROWS_PER_REQUEST
    return Ahead(lines, lines + 2 * n, min(2 * n // (n_requests + 1) + 1, <int>ROWS_PER_REQUEST))


cdef void run_jobs(
    const Builder* builder, Job* jobs, int n_jobs, int first, int* tickets, Scratch* scratch
) noexcept nogil:
    """Run job `first`, and then those that `tickets` hands out."""
    cdef Block block, following = first_block(builder, &jobs[first], scratch.rows)
    cdef Ahead ahead
    cdef Job* job
    cdef int64_t* tables
    cdef int ticket, side = 0
    while following.job != NULL:
        block, job, side = following, following.job, 1 - side
        if not block.is_last:
            following.is_first = False
            list_rows(&builder.shards, &following, scratch.rows + side * BLOCK_ROWS)
        else:
            ticket = fetch_add(tickets, 1)
            following.job = NULL
            if ticket < n_jobs:
                following = first_block(builder, &jobs[ticket], scratch.rows + side * BLOCK_ROWS)

        tables = scratch.tables if job.partial == NULL else job.partial
        if job.bundles[0] >= builder.bins.n_narrow:
            add_wide_block(builder, &block, tables, scratch)
        else:
            ahead = look_ahead(builder, &block, &following, scratch.lines)
            add_block(builder, &block, &ahead, tables, scratch)
