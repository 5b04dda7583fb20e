#include "runtime.cuh"

#include <dlfcn.h>

#include <chrono>
#include <cstdio>
#include <mutex>
#include <stdexcept>
#include <utility>

namespace bonsai {
namespace {

const std::string REMEDY = " Use device=\"cpu\": it gives the same model.";
constexpr size_t MOST_KEPT_BLOCKS = 40;
constexpr size_t MOST_DELIVERED = 64 << 10, MOST_REPLIED = 16 << 10; /* bytes, by a kernel */
constexpr int COPYING_THREADS = 256, PREFETCHED_WORDS = 64;

/* After so long the driver waits instead, and reports a kernel that failed. */
constexpr std::chrono::microseconds MOST_LISTENING{1000};

std::mutex kept_lock;
std::vector<char *> kept_blocks;

struct OutOfMemory : std::bad_alloc {
    std::string message;
    explicit OutOfMemory(std::string text) : message(std::move(text)) {}
    const char *what() const noexcept override { return message.c_str(); }
};

std::atomic<int64_t> waits, allocations;

/* The driver's own calls, looked up so that the extension loads where there is no driver. */
template <class Argument> auto driver_call(const char *name) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    return (int (*)(Argument))(driver ? dlsym(driver, name) : nullptr);
}

void *current_context() {
    static auto get = driver_call<void **>("cuCtxGetCurrent");
    void *context = nullptr;
    return get && get(&context) == 0 ? context : nullptr;
}

__global__ void copy_from_host(uint4 *device, const uint4 *pinned, unsigned n) {
    if (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < n) device[i] = __ldcv(pinned + i);
}

__global__ void copy_to_host(Reply reply, const uint32_t *device, unsigned n) {
    if (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < n) reply.put(i, device[i]);
}

size_t padded(size_t size) { return divide_up(size, sizeof(uint4)) * sizeof(uint4); }

}  // namespace

std::atomic<int64_t> bytes_up, bytes_down;

Traffic traffic() noexcept { return {bytes_up, bytes_down, waits, allocations}; }

void check(cudaError_t status, const char *call) {
    if (status == cudaSuccess) return;
    cudaGetLastError();
    std::string message = std::string("The GPU reported \"") + cudaGetErrorString(status) +
                          "\" in " + call + "." + REMEDY;
    if (status == cudaErrorMemoryAllocation) throw OutOfMemory(message);
    throw std::runtime_error(message);
}

void fail_for_memory(size_t needed, size_t available) {
    char text[120];
    snprintf(text, sizeof text, "This needs %.1f MiB more of GPU memory, and %.1f MiB are free.",
             needed / 1048576.0, available / 1048576.0);
    throw OutOfMemory(text + REMEDY);
}

int count_devices(std::string *reason) {
    int count = 0, driver = 0;
    cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaSuccess) return count;
    cudaGetLastError();
    forgive(cudaDriverGetVersion(&driver));
    *reason = driver ? cudaGetErrorString(status) : "no NVIDIA driver is installed";
    if (driver && status == cudaErrorInsufficientDriver) {
        *reason = "the driver supports CUDA " + std::to_string(driver / 1000) + "." +
                  std::to_string(driver % 1000 / 10) + ", and this build needs one for CUDA " +
                  std::to_string(CUDART_VERSION / 1000);
    }
    if (status == cudaErrorInitializationError) {
        *reason += " (a process cannot use CUDA if it was forked from one that did)";
    }
    return 0;
}

int compute_capability(int device) {
    int major, minor;
    CHECK(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
    CHECK(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device));
    return 10 * major + minor;
}

int least_capability() noexcept { return std::min({__CUDA_ARCH_LIST__}) / 10; }

int device_holding(const void *data) {
    cudaPointerAttributes attributes;
    CHECK(cudaPointerGetAttributes(&attributes, data));
    return attributes.type == cudaMemoryTypeUnregistered ? -1 : attributes.device;
}

int current_device() {
    int device;
    CHECK(cudaGetDevice(&device));
    return device;
}

OnDevice::OnDevice(int device) : previous(current_context()) { CHECK(cudaSetDevice(device)); }

OnDevice::OnDevice(int device, std::nothrow_t) noexcept : previous(current_context()) {
    forgive(cudaSetDevice(device));
}

OnDevice::~OnDevice() {
    static auto set = driver_call<void *>("cuCtxSetCurrent");
    if (set) set(previous);
}

DeviceMemory allocate_device(size_t size) {
    char *data;
    int device = current_device();
    cudaError_t status = cudaMalloc(&data, size);
    if (status == cudaErrorMemoryAllocation) {
        size_t available, total;
        cudaGetLastError();
        CHECK(cudaMemGetInfo(&available, &total));
        fail_for_memory(size, available);
    }
    check(status, "cudaMalloc");
    allocations += data != nullptr;
    return DeviceMemory(data, FreeDevice{device});
}

char *allocate(int device, int64_t size) {
    OnDevice current(device);
    return allocate_device(size).release();
}

void release(int device, char *data) noexcept {
    OnDevice current(device, std::nothrow);
    forgive(cudaFree(data));
    allocations--;
}

void wait_for_stream(int device, uintptr_t stream) {
    OnDevice current(device);
    CHECK(cudaStreamSynchronize((cudaStream_t)stream));
}

OnDevice *enter_device(int device) { return new OnDevice(device); }

void leave_device(OnDevice *entered) noexcept { delete entered; }

Queue *open_queue(int device) {
    OnDevice current(device);
    return new Queue;
}

void close_queue(Queue *queue) noexcept {
    if (!queue) return;
    OnDevice current(queue->device, std::nothrow);
    delete queue;
}

void wait_for_queue(Queue *queue) {
    OnDevice current(queue->device);
    queue->wait();
}

PinnedMemory allocate_pinned(size_t size) {
    char *data = nullptr;
    size = std::max(size, PINNED_BLOCK);
    if (size == PINNED_BLOCK) {
        std::lock_guard<std::mutex> held(kept_lock);
        if (!kept_blocks.empty()) {
            data = kept_blocks.back();
            kept_blocks.pop_back();
        }
    }
    if (!data) CHECK(cudaHostAlloc(&data, size, cudaHostAllocPortable | cudaHostAllocMapped));
    return PinnedMemory(data, FreePinned{size});
}

size_t kept_pinned() {
    std::lock_guard<std::mutex> held(kept_lock);
    return kept_blocks.size() * PINNED_BLOCK;
}

void FreePinned::operator()(char *data) const {
    std::lock_guard<std::mutex> held(kept_lock);
    if (size == PINNED_BLOCK && kept_blocks.size() < MOST_KEPT_BLOCKS) {
        kept_blocks.push_back(data);
    } else {
        forgive(cudaFreeHost(data));
    }
}

Stream::Stream() { CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)); }

Stream::~Stream() {
    forgive(cudaStreamSynchronize(stream));
    forgive(cudaStreamDestroy(stream));
}

Queue::Page &Queue::page_for(size_t size) {
    for (Page &page : pages) {
        if (page.used + padded(size) <= page.size) return page;
    }
    size_t room = std::max(2 * padded(size), PINNED_BLOCK);
    return pages.emplace_back(Page{allocate_pinned(room), allocate_device(room), room, 0, 0});
}

char *Queue::post(const void *host, size_t size) {
    Page &page = page_for(size);
    char *copy = page.host.get() + page.used;
    host ? memcpy(copy, host, size) : memset(copy, 0, size);
    return page.device.get() + std::exchange(page.used, page.used + padded(size));
}

void Queue::deliver(void *device, const char *pinned, size_t size) {
    if (size > MOST_DELIVERED) return upload(device, pinned, size);
    unsigned n = divide_up(size, sizeof(uint4));
    copy_from_host<<<divide_up(n, COPYING_THREADS), COPYING_THREADS, 0, stream>>>(
        (uint4 *)device, (const uint4 *)pinned, n);
    CHECK(cudaGetLastError());
    bytes_up += size;
}

void Queue::put(void *device, const void *host, size_t size) {
    if (size == 0) return;
    flush();
    Page &page = page_for(size);
    char *copy = (char *)memcpy(page.host.get() + page.used, host, size);
    page.sent = page.used += padded(size);
    deliver(device, copy, size);
}

Reply Queue::reply(size_t size) {
    size_t n_words = size / 4;
    if (n_words * sizeof(uint64_t) > reply_size || stamp == UINT32_MAX) {
        CHECK(cudaStreamSynchronize(stream));
        replies = allocate_pinned(n_words * sizeof(uint64_t));
        reply_size = replies.get_deleter().size, stamped_words = stamp = 0;
    }
    uint64_t *words = (uint64_t *)replies.get();
    for (; stamped_words < n_words; stamped_words++) words[stamped_words] = 0;
    return {words, ++stamp};
}

void Queue::listen(Reply reply, char *host, size_t size) {
    catch_up();
    auto deadline = std::chrono::steady_clock::now() + MOST_LISTENING;
    bool is_idle = false;
    for (size_t i = 0; i < size / 4;) {
        uint64_t word = ((volatile uint64_t *)reply.words)[i];
        if (word >> 32 == reply.stamp) {
            uint32_t bytes = word;
            __builtin_prefetch(reply.words + i + PREFETCHED_WORDS);
            memcpy(host + 4 * i++, &bytes, 4);
        } else if (is_idle) {
            throw std::logic_error("No kernel wrote the reply.");
        } else if ((is_idle = std::chrono::steady_clock::now() > deadline)) {
            CHECK(cudaStreamSynchronize(stream));
        }
    }
    bytes_down += size;
}

char *Queue::make_scratch(size_t size) {
    if (size > scratch_size) {
        CHECK(cudaStreamSynchronize(stream));
        scratch_size = 0, scratch.reset();
        scratch = allocate_device(size), scratch_size = size;
    }
    return scratch.get();
}

void Queue::flush() {
    std::function<void()> launch = std::exchange(postponed, nullptr);
    for (Page &page : pages) {
        if (page.sent == page.used) continue;
        deliver(page.device.get() + page.sent, page.host.get() + page.sent, page.used - page.sent);
        page.sent = page.used;
    }
    if (launch) launch();
}

void Queue::catch_up() {
    if (postponed) flush();
}

const char *Queue::collect(const char *message, size_t size) {
    flush();
    for (Page &page : pages) {
        if (message < page.device.get() || message >= page.device.get() + page.size) continue;
        char *copy = page.host.get() + (message - page.device.get());
        download(copy, message, size);
        return copy;
    }
    throw std::logic_error("Only a message can be fetched.");
}

/* Pageable memory may be reused as soon as this returns. */
void Queue::upload(void *device, const void *host, size_t size) {
    catch_up();
    CHECK(cudaMemcpyAsync(device, host, size, cudaMemcpyHostToDevice, stream));
    bytes_up += size;
}

void Queue::download(void *host, const void *device, size_t size) {
    if (size > 0 && size <= MOST_REPLIED && (size | (uintptr_t)device) % 4 == 0) {
        Reply answer = reply(size);
        launch(copy_to_host, divide_up(size / 4, COPYING_THREADS), COPYING_THREADS, 0, answer,
               (const uint32_t *)device, unsigned(size / 4));
        listen(answer, (char *)host, size);
        return end_wait();
    }
    catch_up();
    CHECK(cudaMemcpyAsync(host, device, size, cudaMemcpyDeviceToHost, stream));
    bytes_down += size;
    wait();
}

void Queue::clear(void *device, size_t size) {
    catch_up();
    CHECK(cudaMemsetAsync(device, 0, size, stream));
}

void Queue::wait() {
    catch_up();
    CHECK(cudaStreamSynchronize(stream));
    end_wait();
}

void Queue::end_wait() {
    waits++;
    for (Page &page : pages) page.used = page.sent = 0;
}

}  // namespace bonsai
