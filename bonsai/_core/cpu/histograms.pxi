# Summing rows into histograms.
#
# A block of a node's rows is gathered into strips of 8 columns, and each strip is added to 8
# tables that stay in the first-level cache. Gathering waits on memory and adding does not, so the
# next block's rows are requested while this one is added. A strip of two-byte columns has 4.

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
    int wide_adder_width(int width, int words)
    void add_wide(
        int64_t* tables,
        int64_t stride,
        const uint8_t** columns,
        bint is_gathered,
        const int64_t* cells,
        int64_t n,
        const char** lines,
        int64_t pace,
        int width,
        int words,
    )
    int fetch_add "__sync_fetch_and_add"(int* counter, int amount)


cdef extern from "gather.h" nogil:
    enum:
        PREFETCH_ROWS

    ctypedef struct Gather:
        const uint8_t* panel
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
    MOST_COMPACT_CELLS = 2048 + 8  # in a table; a larger one takes too long to check


cdef struct Block:
    # Up to BLOCK_ROWS rows of a job. Those that are not gathered are consecutive.
    Job* job
    const uint32_t* rows
    Py_ssize_t first_row, n
    bint is_gathered, is_wide, is_first, is_last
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
    const Block* block,
    Py_ssize_t stride,
    Ahead* ahead,
    int words,
) noexcept nogil:
    """Add n rows of up to STRIP columns, to tables that are `stride` cells apart."""
    cdef int done
    cdef Spacing spacing
    cdef Py_ssize_t pace
    while width:
        pace = ahead.pace if ahead.lines < ahead.end else 0
        if block.is_wide:
            done = wide_adder_width(width, words)
            add_wide(
                tables, stride, columns, block.is_gathered, cells, n, ahead.lines, pace, done, words
            )
        else:
            done, spacing = adder_width(width, words), CONSECUTIVE
            if block.is_gathered:
                spacing = ADJACENT if columns[done - 1] - columns[0] == done - 1 else GATHERED
            adder_for(done, spacing, words)(tables, columns, cells, n, ahead.lines, pace)
        ahead.lines += n // ROWS_PER_REQUEST * pace
        tables += done * stride * words
        columns += done
        width -= done


cdef inline void gather(
    const Builder* builder, const Block* block, Scratch* scratch
) noexcept nogil:
    cdef const Job* job = block.job
    cdef const Bundle* first = &builder.bins.bundles[job.bundles[0]]
    gather_rows(
        Gather(
            first.panel,
            first.panel_width,
            first.offset // STRIP,
            builder.bins.bundles[job.bundles[job.n_bundles - 1]].offset // STRIP,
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
    cdef Py_ssize_t stride = table_stride(&builder.bins, bundles[0])
    cdef int k, size
    for k in range(n):
        size = builder.bins.bundles[bundles[k]].size
        if all or needs_spill(compact, size):
            spill(compact, size, packing, tables)
        compact += stride
        tables += stride * packing.words


cdef inline bint repays_compact(const Block* block, Py_ssize_t stride) noexcept nogil:
    if block.is_wide:
        return stride <= MOST_COMPACT_CELLS and not block.is_last
    return block.n >= LEAST_COMPACT_ROWS


cdef void add_block(
    const Builder* builder, const Block* block, Ahead* ahead, int64_t* tables, Scratch* scratch
) noexcept nogil:
    """Add a block to its job's tables, and finish each strip that this completes.

    If the block is the whole node, all its strips use the first strip's tables.
    """
    cdef Job* job = block.job
    cdef const uint8_t* columns[STRIP]
    cdef int32_t[MOST_STRETCHES + 1] bounds
    cdef int first, width, k, stretch, n_stretches = 0, bin_bytes = 1 + block.is_wide
    cdef const Bundle* bundle
    cdef Py_ssize_t stride = table_stride(&builder.bins, job.bundles[0])
    cdef int words = builder.scanner.packing.words, n
    cdef int step = STRIP if block.is_gathered else bin_bytes
    cdef bint finishes = block.is_last and job.partial == NULL
    cdef const int64_t* cells = scratch.gathered_cells
    cdef int64_t* compact = scratch.compact_tables
    if block.is_gathered:
        gather(builder, block, scratch)
    elif block.n:
        cells = builder.cells.data + block.first_row * builder.cells.words
    if builder.cells.words < words:
        bounds[0] = 0
        if scratch.has_compact_sums or repays_compact(block, stride):
            n_stretches = cut_stretches(cells, block.n, &bounds[1]) if block.n else 0
        if n_stretches:
            scratch.has_compact_sums = True
        else:
            widen_cells(cells, block.n, builder.scanner.packing, scratch.widened_cells)
            cells = scratch.widened_cells

    for first from 0 <= first < job.n_bundles by STRIP:
        width = min(<int>STRIP, job.n_bundles - first)
        for k in range(width if block.n else 0):
            bundle = &builder.bins.bundles[job.bundles[first + k]]
            if block.is_gathered:
                columns[k] = <uint8_t*>(scratch.strips + bundle.offset // STRIP * STRIP_STRIDE)
                columns[k] += bundle.offset % STRIP
            else:
                columns[k] = bundle.column + block.first_row * bin_bytes
        if block.n and not n_stretches:
            add_strip(tables, columns, cells, block.n, width, block, stride, ahead, words)
        for stretch in range(n_stretches):
            n = bounds[stretch + 1] - bounds[stretch]
            add_strip(compact, columns, cells + bounds[stretch], n, width, block, stride, ahead, 1)
            for k in range(width):
                columns[k] += n * step
            if not block.is_last or stretch + 1 < n_stretches:
                spill_tables(builder, job.bundles + first, width, compact, tables, False)
        if block.is_last and scratch.has_compact_sums:
            spill_tables(builder, job.bundles + first, width, compact, tables, True)
        if finishes:
            finish_tables(builder, job, first, width, tables, scratch)
        if not (finishes and block.is_first):
            tables += width * stride * words
        if not (block.is_last and block.is_first):
            compact += width * stride
    scratch.has_compact_sums &= not block.is_last


cdef Block first_block(const Builder* builder, Job* job, uint32_t* buffer) noexcept nogil:
    cdef bint is_gathered = job.pair.built.node != 0 or not builder.root_in_order
    cdef bint is_wide = job.bundles[0] >= builder.bins.n_narrow
    cdef Block block = Block(job, NULL, 0, 0, is_gathered, is_wide, True, False, job.first_shard, 0)
    list_rows(&builder.shards, &block, buffer)
    return block


cdef void list_rows(const Shards* shards, Block* block, uint32_t* buffer) noexcept nogil:
    """Give a block the next rows of its job. Only a job without rows has an empty block."""
    cdef const Run* run
    cdef Py_ssize_t n, within
    block.rows = buffer
    block.n = 0
    while block.shard < block.job.end_shard:
        run = run_of(shards, block.job.pair.built.node, block.shard, False)
        n = run.end if block.is_gathered else run_of(shards, 0, block.shard, True).end
        n -= run.begin + block.position
        if n == 0:
            block.shard, block.position = block.shard + 1, 0
            continue
        if block.n == BLOCK_ROWS or (block.n and not block.is_gathered):
            return
        if block.is_gathered:
            n = min(n, BLOCK_ROWS - block.n)
            memcpy(buffer + block.n, shards.rows + run.begin + block.position, n * sizeof(uint32_t))
        else:
            within = block.position % shards.block
            n = min(n, shards.block - within, <Py_ssize_t>BLOCK_ROWS)
            block.first_row = (block.position - within) * shards.count + within
            block.first_row += block.shard * shards.block
        block.n, block.position = block.n + n, block.position + n
    block.is_last = True


cdef Ahead look_ahead(
    const Builder* builder, const Block* current, const Block* block, const char** lines
) noexcept nogil:
    """List where a block's bins and cells are, to be requested while `current` is added."""
    cdef const Bins* bins = &builder.bins
    if block.job == NULL or not block.is_gathered:
        return Ahead(lines, lines, 0)
    if bins.n_rows * (2 * bins.n_bundles - bins.n_narrow) <= CACHED_BYTES:
        return Ahead(lines, lines, 0)
    cdef Py_ssize_t i, n = block.n
    cdef const Bundle* bundle = &bins.bundles[block.job.bundles[0]]
    cdef size_t row_bytes = bundle.panel_width
    cdef size_t cell_bits = bit_length(8 * builder.cells.words - 1)
    cdef const char* source = <const char*>bundle.panel
    cdef const char* cells = <const char*>builder.cells.data
    cdef const uint32_t* rows = block.rows
    for i in range(n):
        lines[2 * i] = source + rows[i] * row_bytes
        lines[2 * i + 1] = cells + (<size_t>rows[i] << cell_bits)
    cdef Py_ssize_t per_adder = adder_width(STRIP, builder.cells.words)
    if current.is_wide:
        per_adder = wide_adder_width(STRIP, builder.cells.words)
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
        ahead = look_ahead(builder, &block, &following, scratch.lines)
        add_block(builder, &block, &ahead, tables, scratch)
