/* A fit's one allocation, and whole arrays to and from it. */
#include "fit.cuh"

namespace bonsai {
namespace {

constexpr int64_t ACCUMULATOR_BYTES = 512 << 20;
constexpr int64_t RESERVE_BYTES = 256 << 20; /* for staging, messages and the kernels' code */
constexpr int LEAST_SLOTS = 4, MOST_ACCUMULATORS = 256;

/* One for each panel of an accumulator, or else for each strip and both nodes of some pairs. */
int64_t count_arrivals(const Fit *fit) {
    return std::max<int64_t>(fit->n_accumulators * (int64_t)fit->bins.n_panels,
                             SEARCHED_RUNS * (fit->n_strips() + (int64_t)2));
}

int64_t lay_out(Fit *fit, char *start) {
    const Problem &problem = fit->problem;
    Bins &bins = fit->bins;
    Arena arena = {(uintptr_t)start};
    int64_t n = std::max<int64_t>(bins.n_rows, 1); /* a null array would mean that it is unused */
    int64_t width = bins.n_panels * (int64_t)PANEL, cells = fit->slots.n_cells;
    arena.place(bins.rows, bins.is_sparse() ? 0 : n * width * bins.item_size());
    arena.place(bins.places, bins.is_sparse() ? bins.n_features : 0);
    arena.place(fit->sent_features, bins.is_sparse() ? width : 0);
    arena.place(fit->listed, bins.is_sparse() ? width : 0);
    arena.place(bins.ranks, fit->first_category.back());
    arena.place(bins.first_rank, width);
    arena.place(bins.count, width);
    arena.place(bins.first_line, bins.n_panels + 1);
    arena.place(fit->monotone, width);
    for (double **plane : {&fit->scores, &fit->gradients, &fit->hessians}) {
        arena.place(*plane, n * problem.n_outputs);
    }
    arena.place(fit->factors, problem.factors ? n : 0);
    arena.place(fit->integers, problem.integers ? n : 0);
    fit->copies = problem.copies ? fit->integers : nullptr;
    arena.place(fit->sketch, problem.shares_tree ? 2 * n : 0);
    arena.place(fit->selection, n);
    arena.place(fit->shown, n);
    for (Entries &entries : fit->storage) {
        arena.place(entries.row, n);
        arena.place(entries.g, n);
        arena.place(entries.h, n);
    }
    arena.place(fit->slots.data, fit->n_slots * cells * Histograms::CELL_BYTES);
    arena.place(fit->accumulators.data, fit->n_accumulators * cells * Histograms::CELL_BYTES);
    arena.place(fit->arrivals, count_arrivals(fit));
    arena.place(fit->cursors, DIVIDED_RUNS);
    arena.place(fit->categorical, fit->first_category.back() ? bins.n_features : 0);
    arena.place(fit->opening, 1 + divide_up(2 * sizeof(int64_t) * fit->first_category.back(), sizeof(Opening)));
    arena.place(fit->level_gains, 2 * cells);
    int64_t per_node = bins.n_panels; /* a block of a sparse scan has at least 8 features */
    if (bins.is_sparse()) per_node = std::count(fit->usable.begin(), fit->usable.end(), 1) / 8 + 2;
    int64_t few = std::min(fit->n_accumulators * bins.n_panels, FEW_PANELS * fit->n_processors);
    arena.place(fit->candidates,
                std::max<int64_t>({2 * fit->n_accumulators * per_node,
                                   2 * PANEL / STRIP * few,
                                   fit->level_blocks() * (int64_t)bins.n_panels}));
    arena.place(fit->winners, 2 * fit->n_accumulators);
    return arena.end - (uintptr_t)start;
}

/* More histograms save time, so they take what they can use of half the spare memory. */
void allocate(Fit *fit) {
    size_t free_bytes, total_bytes;
    CHECK(cudaMemGetInfo(&free_bytes, &total_bytes));
    int64_t available = free_bytes, limit = fit->problem.memory_limit;
    if (limit) available = std::min(available, limit);
    fit->n_slots = LEAST_SLOTS, fit->n_accumulators = 1;
    int64_t least = lay_out(fit, nullptr) + RESERVE_BYTES;
    if (least > available) fail_for_memory(least, available);

    int64_t size = fit->slots.n_cells * Histograms::CELL_BYTES;
    int64_t spare = (available - least) / 2 / size;
    fit->n_slots = std::clamp<int64_t>(fit->problem.wanted_slots, LEAST_SLOTS,
                                       LEAST_SLOTS + spare - spare / 4);
    fit->n_accumulators = std::clamp<int64_t>(
        std::min({ACCUMULATOR_BYTES / size, spare / 4, (int64_t)fit->n_slots}), 1, MOST_ACCUMULATORS);
    try {
        fit->memory = allocate_device(lay_out(fit, nullptr));
    } catch (const std::bad_alloc &) { /* another fit took the spare memory meanwhile */
        fit->n_slots = LEAST_SLOTS, fit->n_accumulators = 1;
        fit->memory = allocate_device(lay_out(fit, nullptr));
    }
    lay_out(fit, fit->memory.get());
    fit->queue.clear(fit->accumulators.data, fit->n_accumulators * size);
    fit->queue.clear(fit->arrivals, sizeof(int) * count_arrivals(fit));
    fit->queue.clear(fit->cursors, sizeof(uint64_t) * DIVIDED_RUNS);
    fit->queue.clear(fit->opening, sizeof(Opening));
}

/* Copy dense bins row by row, so that a block reads a panel of a row at once. */
void copy_rows(Fit *fit) {
    const Bins &bins = fit->bins;
    if (bins.is_sparse() || bins.n_rows == 0) return;
    View from = fit->problem.columns, to = from;
    to.data = (char *)bins.rows, to.feature_stride = bins.item_size();
    to.row_stride = bins.n_panels * PANEL * to.feature_stride;
    if (bins.n_features % PANEL) fit->queue.clear(to.data, bins.n_rows * to.row_stride);
    fit->queue.wait();
    transfer(from, to, {COPY}, 1, 0);
}

template <class T> void upload_weights(const Fit *fit, T *device, const T *host) {
    if (!host) return;
    View from = {(char *)host, fit->bins.n_rows, 1, sizeof(T), sizeof(T), sizeof(T), -1, nullptr}, to = from;
    to.data = (char *)device, to.device = fit->queue.device;
    transfer(from, to, {COPY}, fit->problem.n_threads, 0);
}

/* Put each usable sparse feature in the shortest lane so far, and set the size of a histogram. */
std::vector<int64_t> place_features(Fit *fit) {
    std::vector<int64_t> places(fit->usable.size());
    int64_t heights[PANEL] = {1};
    for (size_t feature = 0; feature < places.size(); feature++) {
        if (!fit->usable[feature]) continue;
        int64_t *shortest = std::min_element(heights, heights + PANEL);
        places[feature] = *shortest * PANEL + (shortest - heights);
        *shortest += fit->n_bins[feature];
    }
    fit->slots.n_cells = fit->accumulators.n_cells = *std::max_element(heights, heights + PANEL) * PANEL;
    return places;
}

void prepare_ranks(Fit *fit) {
    const std::vector<int64_t> &first = fit->first_category;
    if (first.back() == 0) return;
    std::vector<int64_t> first_rank(fit->n_bins.size(), -1);
    std::vector<int32_t> categorical;
    for (int feature = 0; feature < fit->bins.n_features; feature++) {
        if (first[feature] == first[feature + 1]) continue;
        first_rank[feature] = first[feature];
        categorical.push_back(feature);
    }
    fit->n_categorical = categorical.size();
    fit->queue.upload(fit->categorical, categorical.data(), categorical.size() * sizeof(int32_t));
    fit->queue.upload(fit->bins.first_rank, first_rank.data(), first_rank.size() * sizeof(int64_t));
    fit->queue.clear(fit->bins.ranks, first.back() * sizeof(uint16_t));
}

std::pair<void *, size_t> locate(const Fit *fit, Plane plane) {
    size_t size = fit->bins.n_rows * fit->problem.n_outputs * sizeof(double);
    if (plane == SELECTION) return {fit->selection, fit->bins.n_rows};
    if (plane == SHOWN) return {fit->shown, fit->bins.n_rows};
    if (plane == FACTORS) return {fit->factors, fit->bins.n_rows * sizeof(double)};
    if (plane == INTEGERS) return {fit->integers, fit->bins.n_rows * sizeof(int64_t)};
    return {plane == SCORES ? fit->scores : plane == GRADIENTS ? fit->gradients : fit->hessians, size};
}

}  // namespace

Fit *open_fit(const Problem &problem) {
    int device = problem.columns.device, n_features = problem.columns.n_features;
    OnDevice current(device);
    auto fit = std::make_unique<Fit>();
    fit->problem = problem;
    CHECK(cudaDeviceGetAttribute(&fit->n_processors, cudaDevAttrMultiProcessorCount, device));
    CHECK(cudaDeviceGetAttribute(&fit->shared_limit, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
    if (problem.processor_limit) fit->n_processors = problem.processor_limit;
    if (problem.shared_limit && problem.shared_limit < fit->shared_limit) {
        fit->shared_limit = problem.shared_limit;
    }

    Bins &bins = fit->bins;
    bins.columns = (const uint8_t *)problem.columns.data, bins.sparse = problem.sparse;
    bins.n_rows = problem.columns.n_rows, bins.n_features = n_features;
    bins.n_panels = divide_up(n_features, PANEL);
    std::vector<int32_t> &count = fit->n_bins;
    count.assign(problem.n_bins, problem.n_bins + n_features);
    std::vector<int8_t> monotone(problem.monotone, problem.monotone + n_features);
    count.resize(bins.n_panels * PANEL, 2);
    monotone.resize(count.size());
    std::vector<int64_t> first_line = {0};
    for (auto panel = count.begin(); panel != count.end(); panel += PANEL) {
        first_line.push_back(first_line.back() + *std::max_element(panel, panel + PANEL));
    }
    fit->most_bins = *std::max_element(count.begin(), count.end());
    bins.two_bytes = fit->most_bins > 256;
    fit->slots.n_cells = fit->accumulators.n_cells = first_line.back() * PANEL;
    fit->first_category.assign(problem.first_category, problem.first_category + n_features + 1);
    if (bins.is_sparse()) fit->usable.assign(problem.usable, problem.usable + n_features);
    std::vector<int64_t> places = bins.is_sparse() ? place_features(fit.get()) : std::vector<int64_t>();
    allocate(fit.get());

    Queue &queue = fit->queue;
    queue.upload(bins.count, count.data(), count.size() * sizeof(int32_t));
    queue.upload(bins.first_line, first_line.data(), first_line.size() * sizeof(int64_t));
    queue.upload(fit->monotone, monotone.data(), monotone.size());
    if (bins.places) queue.upload(bins.places, places.data(), places.size() * sizeof(int64_t));
    upload_weights(fit.get(), fit->factors, problem.factors);
    upload_weights(fit.get(), fit->integers, problem.integers);
    prepare_ranks(fit.get());
    copy_rows(fit.get());
    queue.wait();
    return fit.release();
}

void close_fit(Fit *fit) noexcept {
    if (!fit) return;
    OnDevice current(fit->queue.device, std::nothrow);
    delete fit;
}

int slot_count(const Fit *fit) noexcept { return fit->n_slots; }

Queue *queue_of(Fit *fit) noexcept { return &fit->queue; }

char *address_of_plane(Fit *fit, Plane plane) noexcept { return (char *)locate(fit, plane).first; }

void upload(Fit *fit, Plane plane, const void *host) {
    OnDevice current(fit->queue.device);
    auto [device, size] = locate(fit, plane);
    fit->queue.upload(device, host, size);
    fit->queue.wait(); /* the caller's array may be pinned */
    if (plane == HESSIANS) fit->unit_hessians = false;
    if (plane == SELECTION) fit->selects = true;
    if (plane == SHOWN) fit->hides = true;
}

void download(Fit *fit, Plane plane, void *host) {
    OnDevice current(fit->queue.device);
    auto [device, size] = locate(fit, plane);
    if (plane == HESSIANS && fit->unit_hessians) {
        std::fill_n((double *)host, size / sizeof(double), 1.0);
    } else {
        fit->queue.download(host, device, size);
    }
}

}  // namespace bonsai
