"""What the growers share: a tree's units, its nodes, histogram slots and the finished arrays."""

from libc.math cimport INFINITY, ceil, ldexp
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from bonsai._core.arguments cimport expect
from bonsai._core.draws cimport draws_singly, keep_random_subset
from bonsai._core.formulas cimport (
    N_EXPONENTS,
    Scale,
    rows_counted,
    clamp,
    gradient_scale,
    hessian_scale,
    newton_step,
    random_hash,
    subtract_sums,
)
from bonsai._core.memory cimport reserve
from bonsai._core.tree_log cimport BIN, COVER, FEATURE, GAIN, MISSING_LEFT, N_SPLITS, VALUE

import numpy as np

# Far above any sum, and small enough that products of three such terms stay finite.
cdef double HUGE_PENALTY = 2.0 ** 300


cdef int raise_overflow() except -1 with gil:
    raise ValueError(
        "Training diverged: a gradient or hessian is no longer finite. "
        "Lower learning_rate, or rescale y and sample_weight."
    )


cdef class Grower:
    """Grows one tree at a time on an engine. Only buffers outlive a tree.

    A grower decides which nodes to split and in what order, and leaves all work on rows to the
    engine. The booster makes one for a fit and calls `grow` for each tree, which runs these steps:

    1. `begin` chooses the scale that makes the gradients integers, restates the penalties in that
       scale, ranks the categories and makes the root.
    2. `grow_nodes` splits nodes until the tree is done. It asks for histograms with `plan_alone`
       and `plan_children`, which decide what is built, what is subtracted and in which slot.
    3. `order_nodes` lists the nodes breadth-first, whatever order they grew in.
    4. `settle` weighs the nodes, calls `choose_missing_sides` and has every row's leaf found.
    5. `write_splits` and `write_leaves` add the tree to a `TreeLog`, in the data's own units.

    A subclass defines `grow_nodes`, `choose_missing_sides` and `write_splits`.

    Parameters
    ----------
    engine : Engine
    settings : Settings
    """

    def __init__(self, Engine engine not None, settings):
        self.engine = engine
        self.categories = CategoryOrder(engine)
        self.learning_rate = settings.learning_rate
        self.lambda_l1 = settings.lambda_l1
        self.lambda_l2 = settings.lambda_l2
        self.min_child_hess = settings.min_child_hess
        self.min_gain_to_split = settings.min_gain_to_split
        self.node_fraction = settings.feature_fraction_bynode
        self.max_depth = min(settings.max_depth or engine.n_rows, engine.n_rows)
        self.interaction_sets = settings.interaction_groups
        expect(self.interaction_sets.shape[1] == engine.n_features, "sets that flag each feature")
        self.rules.min_rows = 1
        self.rules.bounded = False
        self.exponents = np.empty((2, N_EXPONENTS), np.int64)
        self.draws = np.empty(engine.n_features, np.uint64)
        self.free_slots = np.empty(engine.n_slots, np.int32)

    def __dealloc__(self):
        free(self.node_buffer.data)
        free(self.pair_buffer.data)
        free(self.route_buffer.data)
        free(self.mask_buffer.data)
        free(self.order_buffer.data)
        free(self.weight_buffer.data)

    def grow(self, int output, const uint8_t[::1] features not None, uint64_t key):
        """Grow a tree on the engine's selected rows, and leave every row located in it.

        Parameters
        ----------
        output : int
            Whose gradients to follow.
        features : uint8 array of shape (n_features,)
            Flags the columns that the tree may use.
        key : int
            The key of the tree's random draws.

        Returns
        -------
        tuple of arrays
            As from `TreeLog.take`.
        """
        cdef TreeLog log = TreeLog()
        expect(0 <= output < self.engine.n_outputs, "an output of the fit")
        expect(features.shape[0] == self.engine.n_features, "a flag for each feature")
        with nogil:
            self.grow_into(log, output, &features[0], key)
        return log.take()

    cdef int grow_into(
        self, TreeLog log, int output, const uint8_t* features, uint64_t key
    ) except -1 nogil:
        cdef Py_ssize_t feature, n_offered = 0, n_earlier = log.lengths[<int>FEATURE]
        for feature in range(self.engine.n_features):
            n_offered += features[feature] != 0
        self.features = features
        self.engine_draws = (
            self.engine.draws_features
            and not self.interaction_sets.shape[0]
            and draws_singly(n_offered, self.node_fraction)
        )
        self.begin(output, key)
        self.grow_nodes()
        cdef int n = self.order_nodes()
        cdef const int32_t* order = <int32_t*>self.order_buffer.data
        self.settle(order, n)
        self.write_splits(order, n, log)
        (<int32_t*>log.extend(N_SPLITS, 1))[0] = log.lengths[<int>FEATURE] - n_earlier
        return self.write_leaves(order, n, log)

    cdef int grow_nodes(self) except -1 nogil:
        """Split the root and its descendants."""
        return 0

    cdef void choose_missing_sides(self, const int32_t* order, int n) noexcept nogil:
        """Send missing values to the heavier side of each split that saw none."""

    cdef int write_splits(self, const int32_t* order, int n, TreeLog log) except -1 nogil:
        """Call `write_split` for each, and log `is_split` if the tree is dense."""
        return 0

    cdef int begin(self, int output, uint64_t key) except -1 nogil:
        """Choose the tree's units, restate the settings in them and make the root."""
        cdef int slot
        cdef Scale g, h
        self.engine.count_exponents(output, &self.exponents[0, 0], &self.exponents[1, 0])
        if self.exponents[0, N_EXPONENTS - 1] or self.exponents[1, N_EXPONENTS - 1]:
            raise_overflow()
        cdef int64_t rows = rows_counted(&self.exponents[0, 0])
        g = gradient_scale(&self.exponents[0, 0], rows, N_EXPONENTS - 2)
        h = hessian_scale(&self.exponents[1, 0], rows, N_EXPONENTS - 2)
        self.g_shift, self.h_shift = g.shift, h.shift
        self.rules.l1 = min(ldexp(self.lambda_l1, g.shift), HUGE_PENALTY)
        self.rules.l2 = min(ldexp(self.lambda_l2, h.shift), HUGE_PENALTY)
        self.rules.min_hess = <int64_t>min(ceil(ldexp(self.min_child_hess, h.shift)), 2.0 ** 60)
        if self.rules.l2 < 1 / HUGE_PENALTY:
            self.rules.min_hess = max(self.rules.min_hess, 1)
        self.min_gain = ldexp(self.min_gain_to_split, 2 * g.shift - h.shift)

        self.n_free = <int>self.free_slots.shape[0]
        for slot in range(self.n_free):
            self.free_slots[slot] = self.n_free - 1 - slot

        self.nodes = <Node*>reserve(&self.node_buffer, sizeof(Node))
        self.n_nodes = 1
        cdef Node* root = self.nodes
        memset(root, 0, sizeof(Node))
        self.engine.begin_tree(output, g, h, self.features, &root.total)
        self.categories.arrange(self.features, root.total, &self.exponents[0, 0], g.shift)
        root.value = newton_step(root.total, &self.rules)
        root.lower, root.upper = -INFINITY, INFINITY
        root.key = key
        root.parent = root.slot = root.left = root.split.feature = -1
        return 0

    cdef int make_children(self, int node) except -1 nogil:
        """Append the two nodes that a node's split makes. This may move `self.nodes`."""
        cdef int side, direction
        cdef double middle
        self.nodes = <Node*>reserve(&self.node_buffer, (self.n_nodes + 2) * sizeof(Node))
        cdef Node* parent = &self.nodes[node]
        cdef Node* children = &self.nodes[self.n_nodes]
        parent.left = self.n_nodes
        self.n_nodes += 2

        memset(children, 0, 2 * sizeof(Node))
        children[0].total = parent.split.left
        children[1].total = subtract_sums(parent.total, parent.split.left)
        for side in range(2):
            children[side].value = clamp(
                newton_step(children[side].total, &self.rules), parent.lower, parent.upper
            )
            children[side].lower, children[side].upper = parent.lower, parent.upper
            children[side].key = random_hash(parent.key, side)
            children[side].parent, children[side].depth = node, parent.depth + 1
            children[side].slot = children[side].left = children[side].split.feature = -1

        direction = self.engine.monotone[parent.split.feature] if self.rules.bounded else 0
        if direction:
            middle = 0.5 * (children[0].value + children[1].value)
            children[direction < 0].upper = middle
            children[direction > 0].lower = middle
        return 0

    cdef int take_slot(self) noexcept nogil:
        self.n_free -= 1
        return self.free_slots[self.n_free]

    cdef void release_slot(self, int node) noexcept nogil:
        if self.nodes[node].slot >= 0:
            self.free_slots[self.n_free] = self.nodes[node].slot
            self.n_free += 1
            self.nodes[node].slot = -1

    cdef bint has_spare_slots(self) noexcept nogil:
        """Whether a new histogram may be kept. A quarter of the slots stay free to work in."""
        return self.n_free >= max(2, self.free_slots.shape[0] // 4)

    cdef void describe(self, int node, Search* search) noexcept nogil:
        """Ask for a node's histogram, giving it a slot if it has none."""
        cdef Node* source = &self.nodes[node]
        memset(search, 0, sizeof(Search))
        search.keep = True
        if source.slot < 0:
            source.slot = self.take_slot()
            search.keep = self.has_spare_slots()
        search.node, search.slot, search.total = node, source.slot, source.total
        search.lower, search.upper = source.lower, source.upper
        search.best.feature = -1

    cdef void plan_alone(self, int node, Siblings* pair) noexcept nogil:
        """Ask for a node's histogram to be built from its rows, with no sibling subtracted."""
        self.describe(node, &pair.built)
        memset(&pair.subtracted, 0, sizeof(Search))
        pair.subtracted.node = -1

    cdef int plan_children(
        self, int parent, bint left_wanted, bint right_wanted, Siblings* pairs
    ) noexcept nogil:
        """Ask for the wanted children's histograms, and return how many `pairs` that takes.

        If the parent's histogram was kept, the smaller child is built and the larger subtracted.
        Otherwise each is built alone.
        """
        cdef int left = self.nodes[parent].left, right = left + 1, n = 0
        cdef int smaller = left if self.nodes[left].total.n <= self.nodes[right].total.n else right
        cdef int larger = left + right - smaller
        if self.nodes[parent].slot >= 0 and (left_wanted if larger == left else right_wanted):
            self.nodes[larger].slot, self.nodes[parent].slot = self.nodes[parent].slot, -1
            self.describe(smaller, &pairs[0].built)
            self.describe(larger, &pairs[0].subtracted)
            return 1
        self.release_slot(parent)
        for smaller in range(left, right + 1):
            if left_wanted if smaller == left else right_wanted:
                self.plan_alone(smaller, &pairs[n])
                n += 1
        return n

    cdef void route_of(self, int node, Route* route) noexcept nogil:
        cdef const Split* split = &self.nodes[node].split
        route.node, route.left, route.leaf = node, self.nodes[node].left, -1
        route.feature, route.bin, route.n_left = split.feature, split.bin, split.left.n
        route.also_left = self.engine.n_bins[split.feature] - 1 if split.missing_left else -1

    cdef bint restricts_features(self) noexcept nogil:
        return self.node_fraction < 1 or self.interaction_sets.shape[0] > 0

    cdef uint64_t features_key(self, int node) noexcept nogil:
        return random_hash(self.nodes[node].key, 2)  # 0 and 1 are the children's keys

    cdef void choose_features(self, int node, uint8_t* allowed) noexcept nogil:
        """Flag the tree's features that may join the node's path, then draw among them."""
        cdef int n_features = self.engine.n_features, i, feature, above
        if self.interaction_sets.shape[0]:
            memset(allowed, 0, n_features)
        else:
            memcpy(allowed, self.features, n_features)
        for i in range(self.interaction_sets.shape[0]):
            above = self.nodes[node].parent
            while above >= 0 and self.interaction_sets[i, self.nodes[above].split.feature]:
                above = self.nodes[above].parent
            if above < 0:
                for feature in range(n_features):
                    allowed[feature] |= self.interaction_sets[i, feature] & self.features[feature]
        keep_random_subset(
            allowed, n_features, self.node_fraction, self.features_key(node), &self.draws[0]
        )

    cdef int order_nodes(self) except -1 nogil:
        """List the tree's nodes breadth-first, left first, and return their number."""
        cdef int32_t* order = <int32_t*>reserve(&self.order_buffer, self.n_nodes * sizeof(int32_t))
        cdef int n = 1, position = 0
        order[0] = 0
        while position < n:
            if self.nodes[order[position]].is_split:
                order[n] = self.nodes[order[position]].left
                order[n + 1] = order[n] + 1
                n += 2
            position += 1
        return n

    cdef int settle(self, const int32_t* order, int n) except -1 nogil:
        """Weigh the nodes, give unseen missing values a side, and locate the rows."""
        cdef Route* tree = <Route*>reserve(&self.route_buffer, self.n_nodes * sizeof(Route))
        cdef int64_t* weights = <int64_t*>reserve(&self.weight_buffer, n * sizeof(int64_t))
        cdef int position, node, n_leaves = 0
        cdef Node* nodes = self.nodes

        for node in range(self.n_nodes):
            tree[node] = Route(node, -1, 0, 0, -1, -1, 0)
        for position in range(n):
            node = order[position]
            if nodes[node].is_split:
                self.route_of(node, &tree[node])
            else:
                tree[node].leaf = n_leaves
                weights[n_leaves] = nodes[node].total.n
                n_leaves += 1
        if self.engine.weighted:
            self.engine.weigh_leaves(tree, self.n_nodes, n_leaves, weights)
        for position in range(n - 1, -1, -1):
            node = order[position]
            if nodes[node].is_split:
                nodes[node].weight = nodes[tree[node].left].weight
                nodes[node].weight += nodes[tree[node].left + 1].weight
            else:
                nodes[node].weight = weights[tree[node].leaf]

        self.choose_missing_sides(order, n)
        for position in range(n):
            if nodes[order[position]].is_split:
                self.route_of(order[position], &tree[order[position]])
        return self.engine.locate_rows(tree, self.n_nodes)

    cdef int write_split(self, int node, TreeLog log) except -1 nogil:
        cdef const Split* split = &self.nodes[node].split
        cdef double gain = ldexp(self.nodes[node].gain, self.h_shift - 2 * self.g_shift)
        (<int32_t*>log.extend(FEATURE, 1))[0] = split.feature
        (<int32_t*>log.extend(BIN, 1))[0] = split.bin
        (<uint8_t*>log.extend(MISSING_LEFT, 1))[0] = split.missing_left
        (<double*>log.extend(GAIN, 1))[0] = gain
        return self.categories.write_set(split.feature, split.bin, log)

    cdef int write_leaves(self, const int32_t* order, int n, TreeLog log) except -1 nogil:
        cdef int position, leaf = 0
        cdef const Node* node
        cdef double* values = <double*>log.extend(VALUE, (n + 1) // 2)
        cdef double* covers = <double*>log.extend(COVER, (n + 1) // 2)
        for position in range(n):
            node = &self.nodes[order[position]]
            if not node.is_split:
                # Adding 0 turns -0 into 0.
                values[leaf] = (
                    self.learning_rate * ldexp(node.value, self.h_shift - self.g_shift) + 0.0
                )
                covers[leaf] = node.weight * self.engine.weight_unit
                leaf += 1
        return 0
