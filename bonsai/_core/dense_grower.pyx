"""The depthwise and leafwise growers."""

from libc.stdint cimport int32_t, uint8_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from bonsai._core.engine cimport Engine
from bonsai._core.formulas cimport Route, Search, Siblings, gain_noise, node_score, score_at
from bonsai._core.grower cimport Grower, Node
from bonsai._core.memory cimport Buffer, reserve
from bonsai._core.tree_log cimport IS_SPLIT, TreeLog


cdef class DepthwiseGrower(Grower):
    """Splits every node that has a gain, a level at a time."""

    cdef Buffer batch_buffer

    def __init__(self, Engine engine not None, settings):
        super().__init__(engine, settings)
        self.rules.min_rows = min(settings.min_data_in_leaf, engine.n_rows)
        self.rules.bounded = settings.monotone.any()

    def __dealloc__(self):
        free(self.batch_buffer.data)

    cdef int grow_nodes(self) except -1 nogil:
        cdef int first = 0, end, node, n
        cdef int32_t* batch
        self.search_root()
        while first < self.n_nodes:
            end, n = self.n_nodes, 0
            batch = <int32_t*>reserve(&self.batch_buffer, (end - first) * sizeof(int32_t))
            for node in range(first, end):
                if self.nodes[node].split.feature >= 0:
                    self.nodes[node].is_split = True
                    batch[n] = node
                    n += 1
            self.expand(batch, n)
            first = end
        return 0

    cdef bint may_split(self, int node) noexcept nogil:
        return (
            self.nodes[node].depth < self.max_depth
            and self.nodes[node].total.n >= 2 * self.rules.min_rows
            and self.nodes[node].total.h >= 2 * self.rules.min_hess
        )

    cdef double own_score(self, int node) noexcept nogil:
        if self.rules.bounded:
            return score_at(self.nodes[node].total, self.nodes[node].value, &self.rules)
        return node_score(self.nodes[node].total, &self.rules)

    cdef int search_root(self) except -1 nogil:
        cdef Siblings pair
        if self.may_split(0):
            self.plan_alone(0, &pair)
            self.run(&pair, 1)
        return 0

    cdef int expand(self, const int32_t* parents, int n) except -1 nogil:
        """Make the children of some nodes, and find the best split of each child."""
        cdef Route* routes = <Route*>reserve(&self.route_buffer, n * sizeof(Route))
        cdef Siblings* pairs = <Siblings*>reserve(&self.pair_buffer, 2 * n * sizeof(Siblings))
        cdef int i, left, n_routes = 0, n_pairs = 0
        for i in range(n):
            self.make_children(parents[i])
            left = self.nodes[parents[i]].left
            if self.may_split(left) or self.may_split(left + 1):
                self.route_of(parents[i], &routes[n_routes])
                n_routes += 1
            else:
                self.release_slot(parents[i])
        if n_routes == 0:
            return 0
        self.engine.partition(routes, n_routes)
        for i in range(n_routes):
            left = routes[i].left
            n_pairs += self.plan_children(
                routes[i].node, self.may_split(left), self.may_split(left + 1), pairs + n_pairs
            )
            if self.n_free < 2 or i == n_routes - 1:
                self.run(pairs, n_pairs)
                n_pairs = 0
        return 0

    cdef int run(self, Siblings* pairs, int n) except -1 nogil:
        """Search a batch, record the splits that gain enough and free the idle slots."""
        cdef bint has_masks = self.restricts_features() and not self.engine_draws
        cdef Py_ssize_t i, width = self.engine.n_features if has_masks else 0
        cdef uint8_t* masks = <uint8_t*>reserve(&self.mask_buffer, 2 * n * width)
        cdef Search* search
        cdef Node* node
        cdef double score
        for i in range(2 * n):
            search = &pairs[i // 2].subtracted if i % 2 else &pairs[i // 2].built
            if search.node < 0:
                continue
            search.scan = self.may_split(search.node)
            if not search.scan or self.nodes[search.node].depth + 1 == self.max_depth:
                search.keep = False
            score = self.own_score(search.node)
            search.best.score = score + gain_noise(score)
            if self.engine_draws:
                search.key = self.features_key(search.node)
                search.share_left_out = 1 - self.node_fraction
            elif width and search.scan:
                self.choose_features(search.node, masks + i * width)
                search.allowed = masks + i * width

        self.engine.search(pairs, n, &self.rules)

        for i in range(2 * n):
            search = &pairs[i // 2].subtracted if i % 2 else &pairs[i // 2].built
            if search.node < 0:
                continue
            node = &self.nodes[search.node]
            node.gain = search.best.score - self.own_score(search.node)
            if search.best.feature >= 0 and node.gain >= self.min_gain:
                node.split = search.best
            if node.split.feature < 0 or not search.keep:
                self.release_slot(search.node)
        return 0

    cdef void choose_missing_sides(self, const int32_t* order, int n) noexcept nogil:
        cdef int position
        cdef Node* node
        for position in range(n):
            node = &self.nodes[order[position]]
            if node.is_split and node.split.n_missing == 0:
                node.split.missing_left = 2 * self.nodes[node.left].weight >= node.weight

    cdef int write_splits(self, const int32_t* order, int n, TreeLog log) except -1 nogil:
        cdef int position
        cdef uint8_t* flags = <uint8_t*>log.extend(IS_SPLIT, n)
        for position in range(n):
            flags[position] = self.nodes[order[position]].is_split
            if flags[position]:
                self.write_split(order[position], log)
        return 0


cdef enum:
    SPARE_CELLS = 1 << 24  # rows times features, which take a GPU a fraction of a round trip
    SCAN_ROWS = 2048  # that cost as much to sum as a node does to scan


cdef struct Heap:
    Buffer buffer
    int size


cdef inline bint comes_first(const Node* nodes, int a, int b) noexcept nogil:
    """Rank leaves by gain, and equal gains in breadth-first order."""
    if nodes[a].gain != nodes[b].gain:
        return nodes[a].gain > nodes[b].gain
    if nodes[a].depth != nodes[b].depth:
        return nodes[a].depth < nodes[b].depth
    while nodes[a].parent != nodes[b].parent:
        a, b = nodes[a].parent, nodes[b].parent
    return a < b


cdef int push(Heap* heap, const Node* nodes, int node) except -1 nogil:
    """Queue a node if it has a split."""
    if nodes[node].split.feature < 0:
        return 0
    cdef int32_t* items = <int32_t*>reserve(&heap.buffer, (heap.size + 1) * sizeof(int32_t))
    cdef int hole = heap.size
    heap.size += 1
    while hole and comes_first(nodes, node, items[(hole - 1) // 2]):
        items[hole] = items[(hole - 1) // 2]
        hole = (hole - 1) // 2
    items[hole] = node
    return 0


cdef int pop(Heap* heap, const Node* nodes) noexcept nogil:
    cdef int32_t* items = <int32_t*>heap.buffer.data
    cdef int first = items[0], last = items[heap.size - 1], hole = 0, child = 1
    heap.size -= 1
    while child < heap.size:
        if child + 1 < heap.size and comes_first(nodes, items[child + 1], items[child]):
            child += 1
        if not comes_first(nodes, items[child], last):
            break
        items[hole] = items[child]
        hole, child = child, 2 * child + 1
    items[hole] = last
    return first


cdef class LeafwiseGrower(DepthwiseGrower):
    """Splits the leaf with the largest gain until the tree has `max_leaves`.

    An engine with a costly round trip has several likely leaves expanded at once. They still join
    the tree in best-first order, so those never reached change nothing.
    """

    cdef int max_leaves
    cdef Heap leaves, rehearsed

    def __init__(self, Engine engine not None, settings):
        super().__init__(engine, settings)
        self.max_leaves = min(settings.max_leaves or engine.n_rows, engine.n_rows)

    def __dealloc__(self):
        free(self.leaves.buffer.data)
        free(self.rehearsed.buffer.data)

    cdef int grow_nodes(self) except -1 nogil:
        cdef int n_leaves = 1, node
        self.leaves.size = 0
        self.search_root()
        push(&self.leaves, self.nodes, 0)
        while self.leaves.size and n_leaves < self.max_leaves:
            node = pop(&self.leaves, self.nodes)
            n_leaves += 1
            if self.nodes[node].left < 0:
                if n_leaves == self.max_leaves:
                    self.make_children(node)
                else:
                    self.expand_ahead(node, self.max_leaves - n_leaves)
            self.nodes[node].is_split = True
            push(&self.leaves, self.nodes, self.nodes[node].left)
            push(&self.leaves, self.nodes, self.nodes[node].left + 1)
        return 0

    cdef int expand_ahead(self, int node, int splits_left) except -1 nogil:
        """Expand a node along with those that would follow it if no new child had a gain.

        Every known node of the final tree is among them, so a tree takes a step for each level.
        The less likely half come along only while they are cheap.
        """
        cdef int limit = min(self.engine.batch, splits_left)
        cdef Py_ssize_t spare_rows = SPARE_CELLS // self.engine.n_features
        cdef int32_t* batch = <int32_t*>reserve(&self.batch_buffer, limit * sizeof(int32_t))
        cdef int n = 1, n_ahead = 1, other
        cdef Heap* heap = &self.rehearsed
        batch[0], heap.size = node, self.leaves.size if limit > 1 else 0
        if heap.size:
            reserve(&heap.buffer, heap.size * sizeof(int32_t))
            memcpy(heap.buffer.data, self.leaves.buffer.data, heap.size * sizeof(int32_t))
        while n < limit and n_ahead < splits_left and heap.size:
            other = pop(heap, self.nodes)
            n_ahead += 1
            if self.nodes[other].left >= 0:
                push(heap, self.nodes, self.nodes[other].left)
                push(heap, self.nodes, self.nodes[other].left + 1)
                continue
            if 2 * n >= splits_left:
                spare_rows -= self.nodes[other].total.n + SCAN_ROWS
                if spare_rows < 0:
                    break
            batch[n] = other
            n += 1
        return self.expand(batch, n)
