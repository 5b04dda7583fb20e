/* Copying matrices to, from and within a device, in any layout, and binning them on the way.
 *
 * Host threads move chunks through pinned buffers, two a thread, so that copying, the bus and the
 * kernel overlap. Raw values never take more device memory than those chunks. */
#include <atomic>
#include <future>
#include <numeric>

#include "block.cuh"
#include "cuts.h"

namespace bonsai {
namespace {

constexpr int SIDE = 32; /* of a tile */
constexpr int64_t MOST_THREADS = 16, BYTES_PER_THREAD = 16 << 20;
constexpr int64_t GATHERED_BYTES_PER_THREAD = 4 << 20; /* which take longer than a run of them */
constexpr int64_t LEAST_BUFFER = 256 << 10, MOST_BUFFER = PINNED_BLOCK / 2;
constexpr int64_t CHUNK_COST = 32 << 10; /* bytes that take as long to pin as a chunk's calls do, twice */
constexpr int64_t MOST_UNSTAGED = 4 << 20; /* bytes in a row, which the driver copies sooner by itself */

__host__ __device__ bool is_by_row(const View &view) {
    if (view.n_rows == 1 || view.n_features == 1) return view.n_rows == 1;
    return llabs(view.feature_stride) <= llabs(view.row_stride);
}

__host__ __device__ char *locate(const View &view, int64_t row, int64_t feature) {
    if (view.rows) row = view.rows[row];
    return view.data + row * view.row_stride + feature * view.feature_stride;
}

__device__ uint64_t load(const char *item, int size) {
    if (size == 4) return *(const uint32_t *)item;
    if (size == 8) return *(const uint64_t *)item;
    return size == 1 ? *(const uint8_t *)item : *(const uint16_t *)item;
}

__device__ void store(char *item, int size, uint64_t bits) {
    if (size == 1) *(uint8_t *)item = bits;
    if (size == 2) *(uint16_t *)item = bits;
    if (size == 4) *(uint32_t *)item = bits;
    if (size == 8) *(uint64_t *)item = bits;
}

__device__ uint64_t recode(uint64_t bits, int size, const Coding &coding, int64_t feature) {
    double value = size == 4 ? __uint_as_float(bits) : from_bits(bits);
    bool is_missing = value != value || value == coding.missing || value == coding.rounded_missing;
    if (coding.change == HIDE_MISSING) return is_missing ? ~UINT64_C(0) >> (65 - 8 * size) : bits;
    const int64_t *first = coding.first_edge + feature;
    return bin_of(is_missing ? NAN : value, coding.edges + first[0], first[1] - first[0]);
}

__global__ void copy_tiles(View from, View to, Coding coding, unsigned across) {
    __shared__ uint64_t tile[SIDE][SIDE + 1];
    int64_t top = blockIdx.x / across * (int64_t)SIDE, left = blockIdx.x % across * (int64_t)SIDE;
    int height = min((int64_t)SIDE, from.n_rows - top), lane = lane_index();
    int width = min((int64_t)SIDE, from.n_features - left);
#pragma unroll
    for (int step = 0; step < SIDE; step += WARPS) {
        int line = step + warp_index();
        int row = is_by_row(from) ? line : lane, column = is_by_row(from) ? lane : line;
        if (row >= height || column >= width) continue;
        tile[column][row] = load(locate(from, top + row, left + column), from.item_size);
    }
    __syncthreads();
    for (int column = warp_index(); coding.change != COPY && column < width; column += WARPS) {
        uint64_t *item = &tile[column][lane];
        if (lane < height) *item = recode(*item, from.item_size, coding, left + column);
    }
    __syncthreads();
    for (int line = warp_index(); line < SIDE; line += WARPS) {
        int row = is_by_row(to) ? line : lane, column = is_by_row(to) ? lane : line;
        if (row >= height || column >= width) continue;
        store(locate(to, top + row, left + column), to.item_size, tile[column][row]);
    }
}

void launch_copy(const View &from, const View &to, const Coding &coding, cudaStream_t stream) {
    int64_t across = divide_up(from.n_features, SIDE);
    copy_tiles<<<across * divide_up(from.n_rows, SIDE), THREADS, 0, stream>>>(from, to, coding, across);
    CHECK(cudaGetLastError());
}

struct Chunk {
    int64_t first_row, first_feature, n_rows, n_features;
    int size;

    int64_t bytes() const { return n_rows * n_features * size; }

    View of(View view) const {
        view.n_rows = n_rows, view.n_features = n_features;
        view.data += first_feature * view.feature_stride;
        if (view.rows) {
            view.rows += first_row;
        } else {
            view.data += first_row * view.row_stride;
        }
        return view;
    }

    View packed(char *data, bool by_row) const {
        return {data, n_rows, n_features, by_row ? n_features * size : size,
                by_row ? size : n_rows * size, size, -1, nullptr};
    }
};

/* Chunks run along the host's memory, and hold whole tiles as far as the matrix does. */
std::vector<Chunk> cut_chunks(const View &host, int64_t capacity) {
    bool by_row = is_by_row(host);
    int64_t inner = by_row ? host.n_features : host.n_rows;
    int64_t outer = by_row ? host.n_rows : host.n_features;
    int64_t length = std::min(inner, capacity / std::min<int64_t>(outer, SIDE) / SIDE * SIDE);
    int64_t lines = std::max<int64_t>(capacity / length / SIDE, 1) * SIDE;
    int64_t height = by_row ? lines : length, width = by_row ? length : lines;
    std::vector<Chunk> chunks;
    for (int64_t row = 0; row < host.n_rows; row += height) {
        for (int64_t feature = 0; feature < host.n_features; feature += width) {
            chunks.push_back({row, feature, std::min(height, host.n_rows - row),
                              std::min(width, host.n_features - feature), host.item_size});
        }
    }
    return chunks;
}

/* Here a chunk has up to a tile of neighbouring features of one size. */
std::vector<Chunk> cut_chunks(const View &host, const uint8_t *sizes, int64_t bytes) {
    std::vector<Chunk> chunks;
    for (int64_t first = 0, width; first < host.n_features; first += width) {
        int64_t most = std::min<int64_t>(SIDE, host.n_features - first);
        for (width = 1; width < most && sizes[first + width] == sizes[first];) width++;
        int64_t height = bytes / (width * sizes[first]) / SIDE * SIDE;
        for (int64_t row = 0; row < host.n_rows; row += height) {
            chunks.push_back({row, first, std::min(height, host.n_rows - row), width, sizes[first]});
        }
    }
    return chunks;
}

/* Copy between two host views, one of which is packed in the other's order. */
template <int SIZE> void copy_items(const View &from, const View &to, bool by_row) {
    int64_t length = by_row ? from.n_features : from.n_rows;
    auto is_run = [&](const View &view) {
        return by_row ? view.feature_stride == SIZE : !view.rows && view.row_stride == SIZE;
    };
    int64_t n_lines = by_row ? from.n_rows : from.n_features;
    bool has_runs = is_run(from) && is_run(to);
    if (has_runs && by_row && !from.rows && from.row_stride == to.row_stride) {
        length *= n_lines, n_lines = 1;
    }
    for (int64_t line = 0; line < n_lines; line++) {
        for (int64_t i = 0; i < (has_runs ? 1 : length); i++) {
            int64_t row = by_row ? line : i, feature = by_row ? i : line;
            char *target = locate(to, row, feature), *source = locate(from, row, feature);
            has_runs ? memcpy(target, source, length * SIZE) : memcpy(target, source, SIZE);
        }
    }
}

/* Halve the buffers for as long as that saves more in pinning than the further chunks cost. */
int64_t choose_buffer(int64_t bytes, int n_buffers) {
    int64_t buffer = MOST_BUFFER, free_of_cost = std::max(kept_pinned(), PINNED_BLOCK);
    auto cost = [&](int64_t size) { return std::max(n_buffers * size, free_of_cost) + bytes / size * CHUNK_COST; };
    while (buffer > LEAST_BUFFER && cost(buffer / 2) < cost(buffer)) buffer /= 2;
    return buffer;
}

/* Return whether two views have the same bytes, one after another. */
bool are_packed_alike(const View &a, const View &b) {
    auto is_packed = [&](const View &view, bool by_row) {
        View packed = Chunk{0, 0, a.n_rows, a.n_features, a.item_size}.packed(nullptr, by_row);
        return !view.rows && view.item_size == a.item_size &&
               (a.n_rows == 1 || view.row_stride == packed.row_stride) &&
               (a.n_features == 1 || view.feature_stride == packed.feature_stride);
    };
    return (is_packed(a, true) && is_packed(b, true)) || (is_packed(a, false) && is_packed(b, false));
}

void cross_bus(const View &from, const View &to, const Coding &coding, int n_threads,
               int64_t chunk_bytes, const Reader *reader) {
    bool is_upload = from.device < 0;
    const View &host = is_upload ? from : to;
    int size = host.item_size, device = std::max(from.device, to.device);
    bool by_row = !reader && is_by_row(host);
    int64_t row_bytes = host.n_features * size;
    if (reader) row_bytes = std::accumulate(reader->sizes, reader->sizes + host.n_features, int64_t(0));
    int64_t bytes = host.n_rows * row_bytes;
    int64_t share = reader || host.rows ? GATHERED_BYTES_PER_THREAD : BYTES_PER_THREAD;
    n_threads = std::min<int64_t>({n_threads, MOST_THREADS, divide_up(bytes, share)});
    int64_t buffer = choose_buffer(bytes, 2 * n_threads);
    chunk_bytes = std::clamp<int64_t>(chunk_bytes ? chunk_bytes : buffer, SIDE * SIDE * size, buffer);
    std::vector<Chunk> chunks = reader ? cut_chunks(host, reader->sizes, chunk_bytes)
                                       : cut_chunks(host, chunk_bytes / size);
    DeviceMemory staging = allocate_device(2 * n_threads * buffer);
    std::vector<PinnedMemory> pinned(divide_up(2 * n_threads * buffer, PINNED_BLOCK));
    for (PinnedMemory &block : pinned) block = allocate_pinned(PINNED_BLOCK);
    auto copy = size == 1   ? copy_items<1>
                : size == 2 ? copy_items<2>
                : size == 4 ? copy_items<4>
                            : copy_items<8>;
    std::atomic<size_t> next = 0;

    auto work = [&](int thread) {
        OnDevice current(device);
        Stream streams[2];
        const Chunk *in_flight[2] = {};
        for (int side = 0;; side ^= 1) {
            int64_t offset = (2 * thread + side) * buffer;
            char *near = pinned[offset / PINNED_BLOCK].get() + offset % PINNED_BLOCK, *far = staging.get() + offset;
            if (const Chunk *done = in_flight[side]) {
                CHECK(cudaStreamSynchronize(streams[side]));
                if (!is_upload) copy(done->packed(near, by_row), done->of(to), by_row);
            }
            size_t index = next++;
            const Chunk *chunk = in_flight[side] = index < chunks.size() ? &chunks[index] : nullptr;
            if (!chunk && !in_flight[!side]) return;
            if (!chunk) continue;
            size_t length = chunk->bytes();
            Coding own = coding;
            if (coding.change == BIN) own.first_edge += chunk->first_feature;
            if (is_upload) {
                View part = chunk->packed(near, by_row);
                reader ? reader->read(reader->table, chunk->first_row, chunk->first_feature, part)
                       : copy(chunk->of(from), part, by_row);
                CHECK(cudaMemcpyAsync(far, near, length, cudaMemcpyHostToDevice, streams[side]));
                launch_copy(chunk->packed(far, by_row), chunk->of(to), own, streams[side]);
            } else {
                launch_copy(chunk->of(from), chunk->packed(far, by_row), own, streams[side]);
                CHECK(cudaMemcpyAsync(near, far, length, cudaMemcpyDeviceToHost, streams[side]));
            }
        }
    };
    std::vector<std::future<void>> others;
    for (int thread = 1; thread < n_threads; thread++) {
        others.push_back(std::async(std::launch::async, work, thread));
    }
    work(0);
    for (auto &other : others) other.get();
    (is_upload ? bytes_up : bytes_down) += bytes;
}

}  // namespace

void transfer(View from, View to, Coding coding, int n_threads, int64_t chunk_bytes,
              const Reader *reader) {
    if (!from.n_rows || !from.n_features) return;
    OnDevice current(std::max(from.device, to.device));
    DeviceMemory rows, edges, first_edge;
    Queue queue;
    int64_t bytes = from.n_rows * from.n_features * from.item_size;
    bool is_plain = coding.change == COPY && !reader && from.device != to.device;
    if (is_plain && bytes <= MOST_UNSTAGED && are_packed_alike(from, to)) {
        if (from.device >= 0) return queue.download(to.data, from.data, bytes);
        queue.upload(to.data, from.data, bytes);
        return queue.wait();
    }
    if (from.rows && from.device >= 0) from.rows = queue.place(&rows, from.rows, from.n_rows);
    if (coding.change == BIN) {
        coding.edges = queue.place(&edges, coding.edges, coding.first_edge[from.n_features]);
        coding.first_edge = queue.place(&first_edge, coding.first_edge, from.n_features + 1);
    }
    if (from.device == to.device) launch_copy(from, to, coding, queue);
    queue.wait();
    if (from.device != to.device) cross_bus(from, to, coding, n_threads, chunk_bytes, reader);
}

}  // namespace bonsai
