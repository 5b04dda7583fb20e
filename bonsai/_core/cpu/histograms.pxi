# Summing rows into histograms.
#
# A block of a node's rows is gathered into strips of 8 columns, and each strip is added to 8
# tables that stay in the first-level cache. A finished table is accumulated, subtracted from the
# parent's and scanned while it is still there. Gathering waits on memory and adding does not, so
# the next block's rows are requested while this one is added.

ctypedef void (*Adder)(
    int64_t* tables, const uint8_t** columns, const int64_t* cells, int64_t n, const char** lines
) noexcept nogil

cdef extern from "adders.h" nogil:
    enum:
        STRIP, TABLE_STRIDE, ROWS_PER_LINE

    ctypedef enum Spacing:
        CONSECUTIVE, GATHERED, ADJACENT

    int adder_width(int width, int words)
    Adder adder_for(int width, Spacing spacing, int words)
    int fetch_add "__sync_fetch_and_add"(int* counter, int amount)


cdef enum:
    FILL_BLOCK = 2048
    STRIP_STRIDE = FILL_BLOCK + 8  # the padding spreads strips over the cache's sets
    MOST_LINES = 2 * FILL_BLOCK + FILL_BLOCK // 4  # an adder may read past the last
    PREFETCH_ROWS = 16
    CACHED_BYTES = 1 << 20  # bins this small stay in the second-level cache anyway


cdef struct Scratch:
    # One thread's buffers.
    uint64_t* strips  # (PANEL // STRIP, STRIP_STRIDE)
    int64_t* cells  # FILL_BLOCK cells
    uint32_t* rows  # of two blocks
    const char** lines  # MOST_LINES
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


cdef struct Block:
    # Up to FILL_BLOCK rows of a job, or a shard's block of consecutive ones.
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
    cdef const char** lines
    while width:
        done = adder_width(width, words)
        spacing = CONSECUTIVE
        lines = NULL
        if is_gathered:
            spacing = ADJACENT if columns[done - 1] - columns[0] == done - 1 else GATHERED
            if ahead.lines < ahead.end:
                lines = ahead.lines
                ahead.lines += n // ROWS_PER_LINE
        adder_for(done, spacing, words)(tables, columns, cells, n, lines)
        tables += done * TABLE_STRIDE * words
        columns += done
        width -= done


cdef inline void gather(
    const Filler* filler, const Block* block, Scratch* scratch, int words
) noexcept nogil:
    cdef const Job* job = block.job
    cdef const uint32_t* rows = block.rows
    cdef uint64_t* strips = scratch.strips
    cdef int64_t* gathered_cells = scratch.cells
    cdef Py_ssize_t panel = job.bundles[0] // PANEL, n = block.n, i, strip, row
    cdef Py_ssize_t width = panel_width(&filler.bins, panel) // STRIP
    cdef Py_ssize_t first = job.bundles[0] % PANEL // STRIP
    cdef Py_ssize_t last = job.bundles[job.n_bundles - 1] % PANEL // STRIP
    cdef const int64_t* cells = filler.cells
    cdef const uint64_t* source = <const uint64_t*>(
        filler.bins.panels + panel * PANEL * filler.bins.n_rows
    )
    for i in range(n):
        row = rows[min(i + PREFETCH_ROWS, n - 1)]
        prefetch(source + row * width)
        prefetch(cells + row * words)
        row = rows[i]
        copy_cell(gathered_cells + i * words, cells + row * words, words)
        for strip in range(PANEL // STRIP):
            if first <= strip <= last:
                strips[strip * STRIP_STRIDE + i] = source[row * width + strip]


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
    cdef Py_ssize_t b, at = filler.bins.first[feature] * words
    cdef int64_t[4] running = [0, 0, 0, 0]
    cdef int64_t* own = scratch.histograms
    cdef const int64_t* parent
    if filled.keep:
        own = <int64_t*>filler.slots[filled.slot].data + at
    if derived.node >= 0:
        parent = <int64_t*>filler.slots[derived.slot].data + at
        for b from 0 <= b < n_bins * words by 8:
            prefetch(parent + b)
    for b in range(n_bins):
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


cdef void add_block(
    const Filler* filler,
    const Block* block,
    Ahead* ahead,
    int64_t* tables,
    Scratch* scratch,
    bint is_whole_node,
) noexcept nogil:
    """If the block is the whole node, each strip is finished at once, in the same tables."""
    cdef Job* job = block.job
    cdef const uint8_t* columns[STRIP]
    cdef int first, width, k, bundle, words = filler.scanner.packing.words
    cdef const int64_t* cells = scratch.cells
    if not block.is_gathered:
        cells = filler.cells + <Py_ssize_t>block.rows[0] * words
    elif words == 1:
        gather(filler, block, scratch, 1)
    elif words == 2:
        gather(filler, block, scratch, 2)
    else:
        gather(filler, block, scratch, 4)
    for first from 0 <= first < job.n_bundles by STRIP:
        width = min(<int>STRIP, job.n_bundles - first)
        for k in range(width):
            bundle = job.bundles[first + k]
            if block.is_gathered:
                columns[k] = <uint8_t*>(scratch.strips + bundle % PANEL // STRIP * STRIP_STRIDE)
                columns[k] += bundle % STRIP
            else:
                columns[k] = filler.bins.bundles[bundle].column + block.rows[0]
        add_strip(tables, columns, cells, block.n, width, block.is_gathered, ahead, words)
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
            block.rows, n = rows, min(n, shards.block)
        block.n, block.position = block.n + n, block.position + n
    block.is_last = True


cdef Ahead look_ahead(const Filler* filler, const Block* block, const char** lines) noexcept nogil:
    """List where a block's bins and cells are."""
    cdef const Bins* bins = &filler.bins
    if block.job == NULL or not block.is_gathered or bins.n_rows * bins.n_bundles <= CACHED_BYTES:
        return Ahead(lines, lines)
    cdef Py_ssize_t i, n = block.n, panel = block.job.bundles[0] // PANEL
    cdef uint32_t width = panel_width(bins, panel), size = 8 * filler.scanner.packing.words
    cdef const char* source = <const char*>bins.panels + panel * PANEL * bins.n_rows
    cdef const char* cells = <const char*>filler.cells
    cdef const uint32_t* rows = block.rows
    for i in range(n):
        lines[2 * i] = source + <size_t>rows[i] * width
        lines[2 * i + 1] = cells + <size_t>rows[i] * size
    return Ahead(lines, lines + 2 * n)


cdef void run_jobs(
    const Filler* filler, Job* jobs, int n_jobs, int first, int* tickets, Scratch* scratch
) noexcept nogil:
    """Run job `first`, and then those that `tickets` hands out."""
    cdef Block block, following = first_block(filler, &jobs[first], scratch.rows)
    cdef Ahead ahead
    cdef Job* job
    cdef int64_t* tables
    cdef int ticket, side = 0
    cdef bint is_whole_node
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
        is_whole_node = False
        if filler.bins.two_bytes:
            add_two_byte_rows(filler, job, tables, block.rows, block.n)
        elif block.n:
            ahead = look_ahead(filler, &following, scratch.lines)
            is_whole_node = job.partial == NULL and block.is_first and block.is_last
            add_block(filler, &block, &ahead, tables, scratch, is_whole_node)
        if block.is_last and job.partial == NULL and not is_whole_node:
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
