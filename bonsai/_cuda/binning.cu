/* From a host matrix to both layouts of the device's bins.
 *
 * Host threads copy chunks into pinned buffers, two a thread, so that copying, the bus and the
 * kernel overlap. Raw values never take more device memory than those chunks. */
#include <atomic>
#include <future>
#include <type_traits>

#include "block.cuh"

namespace bonsai {
namespace {

constexpr int TILE_ROWS = 32, MOST_THREADS = 16;

/* Whole panels of some rows, packed in the order that the source has. */
struct Chunk {
    int64_t first_row;
    int first_feature, n_rows, n_features;
    bool by_row;
};

struct Rule {
    const double *edges;
    const int64_t *first_edge;
    double missing, rounded_missing;

    /* The first edge that the value goes left of; the last edge, NaN, is the missing bin's. */
    __device__ int bin_of(double value, int feature) const {
        const double *own = edges + first_edge[feature];
        int size = first_edge[feature + 1] - first_edge[feature], low = 0;
        if (value == missing || value == rounded_missing) return size - 1;
        while (size > 1) {
            int half = size / 2;
            if (!value_goes_left(value, own[low + half - 1], 0)) low += half;
            size -= half;
        }
        return low;
    }
};

template <class Value>
__global__ void bin_chunk(const Value *values, Chunk chunk, Rule rule, Bins bins) {
    __shared__ Value tile[PANEL][TILE_ROWS + 1];
    __shared__ uint8_t binned[TILE_ROWS][PANEL + 4];
    int across = divide_up(chunk.n_features, PANEL), lane = lane_index();
    int top = blockIdx.x / across * TILE_ROWS, left = blockIdx.x % across * PANEL;
    int height = min(TILE_ROWS, chunk.n_rows - top), width = min(PANEL, chunk.n_features - left);
    for (int line = warp_index(); line < 32; line += WARPS) {
        int row = chunk.by_row ? line : lane, column = chunk.by_row ? lane : line;
        if (row >= height || column >= width) continue;
        tile[column][row] = values[chunk.by_row ? (top + row) * chunk.n_features + left + column
                                                : (left + column) * chunk.n_rows + top + row];
    }
    __syncthreads();
    for (int column = warp_index(); column < PANEL; column += WARPS) {
        int feature = chunk.first_feature + left + column, bin = 0;
        if (lane < height && column < width) {
            Value value = tile[column][lane];
            bin = std::is_integral_v<Value> ? (int)value : rule.bin_of(value, feature);
            bins.set(feature, chunk.first_row + top + lane, bin);
        }
        binned[lane][column] = bin;
    }
    __syncthreads();
    for (int row = warp_index(); row < height && !bins.two_bytes; row += WARPS) {
        int64_t start = (chunk.first_row + top + row) * bins.n_panels * PANEL;
        bins.rows[start + chunk.first_feature + left + lane] = binned[row][lane];
    }
}

template <class Value> void pack(const Source &source, Chunk chunk, Value *to) {
    const char *corner = source.data + chunk.first_feature * source.feature_stride;
    const int64_t size = sizeof(Value);
    auto row_offset = [&](int64_t i) {
        i += chunk.first_row;
        return (source.rows ? source.rows[i] : i) * source.row_stride;
    };
    if (chunk.by_row && source.feature_stride == size) {
        bool is_dense = !source.rows && source.row_stride == chunk.n_features * size;
        int step = is_dense ? chunk.n_rows : 1;
        for (int i = 0; i < chunk.n_rows; i += step) {
            memcpy(to + i * chunk.n_features, corner + row_offset(i), step * chunk.n_features * size);
        }
    } else if (chunk.by_row) {
        for (int i = 0; i < chunk.n_rows; i++) {
            const char *row = corner + row_offset(i);
            for (int j = 0; j < chunk.n_features; j++) {
                *to++ = *(const Value *)(row + j * source.feature_stride);
            }
        }
    } else {
        for (int j = 0; j < chunk.n_features; j++, to += chunk.n_rows) {
            const char *column = corner + j * source.feature_stride;
            if (!source.rows && source.row_stride == size) {
                memcpy(to, column + row_offset(0), chunk.n_rows * size);
                continue;
            }
            for (int i = 0; i < chunk.n_rows; i++) to[i] = *(const Value *)(column + row_offset(i));
        }
    }
}

std::vector<Chunk> cut_chunks(const Bins &bins, const Source &source, int64_t capacity) {
    bool by_row = std::abs(source.feature_stride) <= std::abs(source.row_stride);
    int64_t widest = by_row ? capacity / TILE_ROWS : capacity / bins.n_rows;
    int width = std::min<int64_t>(bins.n_features, std::max<int64_t>(widest / PANEL, 1) * PANEL);
    int64_t height = capacity / width / TILE_ROWS * TILE_ROWS;
    std::vector<Chunk> chunks;
    for (int64_t row = 0; row < bins.n_rows; row += height) {
        for (int feature = 0; feature < bins.n_features; feature += width) {
            chunks.push_back({row, feature, (int)std::min(height, bins.n_rows - row),
                              std::min(width, bins.n_features - feature), by_row});
        }
    }
    return chunks;
}

template <class Value>
void stream_chunks(Fit *fit, const Source &source, Rule rule, int n_threads, int64_t chunk_bytes) {
    int64_t capacity = std::max<int64_t>(chunk_bytes / sizeof(Value), PANEL * TILE_ROWS);
    std::vector<Chunk> chunks = cut_chunks(fit->bins, source, capacity);
    n_threads = std::min<int64_t>({n_threads, MOST_THREADS, divide_up(chunks.size(), 2)});
    DeviceMemory staging = allocate_device(2 * n_threads * capacity * sizeof(Value));
    std::atomic<size_t> next = 0;

    auto work = [&](int thread) {
        OnDevice current(fit->problem.device);
        PinnedMemory pinned[2] = {allocate_pinned(PINNED_BLOCK), allocate_pinned(PINNED_BLOCK)};
        Stream streams[2];
        for (size_t side = 0, i; (i = next++) < chunks.size(); side ^= 1) {
            Chunk chunk = chunks[i];
            Value *host = (Value *)pinned[side].get();
            Value *device = (Value *)staging.get() + (2 * thread + side) * capacity;
            CHECK(cudaStreamSynchronize(streams[side]));
            pack(source, chunk, host);
            CHECK(cudaMemcpyAsync(device, host, sizeof(Value) * chunk.n_rows * chunk.n_features,
                                  cudaMemcpyHostToDevice, streams[side]));
            int blocks = divide_up(chunk.n_rows, TILE_ROWS) * divide_up(chunk.n_features, PANEL);
            bin_chunk<<<blocks, THREADS, 0, streams[side]>>>(device, chunk, rule, fit->bins);
            CHECK(cudaGetLastError());
        }
        for (Stream &stream : streams) CHECK(cudaStreamSynchronize(stream));
    };
    std::vector<std::future<void>> others;
    for (int thread = 1; thread < n_threads; thread++) {
        others.push_back(std::async(std::launch::async, work, thread));
    }
    work(0);
    for (auto &other : others) other.get();
    fit->queue.traffic.bytes_up += sizeof(Value) * fit->bins.n_rows * fit->bins.n_features;
}

}  // namespace

void ingest(Fit *fit, const Source &source, int n_threads, int64_t chunk_bytes) {
    OnDevice current(fit->problem.device);
    size_t first_size = (fit->bins.n_features + 1) * sizeof(int64_t);
    size_t edge_size = source.first_edge[fit->bins.n_features] * sizeof(double);
    DeviceMemory cuts = allocate_device(first_size + edge_size);
    fit->queue.upload(cuts.get(), source.first_edge, first_size);
    fit->queue.upload(cuts.get() + first_size, source.edges, edge_size);
    fit->queue.wait();
    Rule rule = {(double *)(cuts.get() + first_size), (int64_t *)cuts.get(), source.missing,
                 source.rounded_missing};
    auto stream = source.item_size == 1   ? stream_chunks<uint8_t>
                  : source.item_size == 2 ? stream_chunks<uint16_t>
                  : source.item_size == 4 ? stream_chunks<float>
                                          : stream_chunks<double>;
    if (chunk_bytes <= 0 || chunk_bytes > (int64_t)PINNED_BLOCK) chunk_bytes = PINNED_BLOCK;
    stream(fit, source, rule, n_threads, chunk_bytes);
    keep_codes(fit);
}

}  // namespace bonsai
