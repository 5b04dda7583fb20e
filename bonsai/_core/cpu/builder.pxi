# What the threads work with while they build and scan histograms.

cdef struct Scratch:
    # One thread's buffers.
    uint64_t* strips  # (PANEL // STRIP, STRIP_STRIDE)
    int64_t* gathered_cells  # BLOCK_ROWS
    int64_t* widened_cells  # BLOCK_ROWS
    uint32_t* rows  # of two blocks
    const char** lines  # MOST_LINES
    int64_t* tables  # zero between jobs
    int64_t* compact_tables  # zero between jobs
    bint has_compact_sums  # the compact tables are not zero
    int64_t* member_table  # of one feature of a bundle; zero between uses
    int64_t* ranked_table  # of one categorical feature
    int64_t* histograms  # two of one feature, for nodes that are not kept


cdef struct Job:
    # A thread's unit of work: a built node's rows in some shards, over some bundles of one panel.
    Siblings* pair
    const int32_t* bundles
    int n_bundles
    int first_shard, end_shard
    int64_t* partial  # if the job holds only part of the rows: the tables to leave its sums in
    int n_parts  # in the job that merges such tables
    int64_t* flat  # the node's flat histogram, if the job is to end there and not scan
    Split[2] best  # of the built node and of the subtracted one


cdef struct Builder:
    Bins bins
    Shards shards
    Scanner scanner
    RowCells cells
    const Buffer* slots
    const uint8_t* in_tree  # a flag a feature
    const int64_t* first_cell  # see `Engine`
    Py_ssize_t part_stride  # words from one job's partial tables to the next
    bint root_in_order  # node 0 is summed over all rows, of which those left out have zero cells
