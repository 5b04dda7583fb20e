/* Checked CUDA calls, and owners of memory and streams. */
#ifndef BONSAI_RUNTIME_CUH
#define BONSAI_RUNTIME_CUH

#include <cuda_runtime.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "device.h"

namespace bonsai {

void check(cudaError_t status, const char *call);
#define CHECK(call) ::bonsai::check(call, #call)

/* For destructors, which cannot report: the error must not be left for the next fit to find. */
inline void forgive(cudaError_t status) {
    if (status != cudaSuccess) cudaGetLastError();
}

int current_device();
[[noreturn]] void fail_for_memory(size_t needed, size_t available);

__host__ __device__ constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

extern std::atomic<int64_t> bytes_up, bytes_down;

/* Makes a device current for a scope; the caller's thread may be using another with CuPy. It then
 * restores the context, since restoring the device would make a context on one that had none. */
class OnDevice {
  public:
    explicit OnDevice(int device);
    OnDevice(int device, std::nothrow_t) noexcept;
    ~OnDevice();

  private:
    void *previous;
};

struct FreeDevice {
    int device;
    void operator()(char *data) const { release(device, data); }
};
using DeviceMemory = std::unique_ptr<char, FreeDevice>;
DeviceMemory allocate_device(size_t size);

/* Hands out consecutive arrays. From a null start it only measures them. */
struct Arena {
    uintptr_t end;

    template <class T> void place(T *&array, int64_t n) {
        array = n ? (T *)end : nullptr;
        end += divide_up(n * sizeof(T), 256) * 256;
    }
};

/* Pinning costs more than copying, so some blocks of this size are kept for later fits. */
constexpr size_t PINNED_BLOCK = 4 << 20;

struct FreePinned {
    size_t size;
    void operator()(char *data) const;
};
using PinnedMemory = std::unique_ptr<char, FreePinned>;
PinnedMemory allocate_pinned(size_t size);
size_t kept_pinned(); /* bytes */

/* Its work ends before it is destroyed, so declare it after the memory that it uses. */
class Stream {
  public:
    Stream();
    Stream(const Stream &) = delete;
    ~Stream();
    operator cudaStream_t() const { return stream; }

  private:
    cudaStream_t stream;
};

/* Pinned memory that kernels write to while the host reads, which is quicker than a transfer and
 * a wait for the stream. Every four bytes travel with the reply's stamp, so they need no fence. */
struct Reply {
    uint64_t *words; /* null if none is wanted */
    uint32_t stamp;

    template <class T> __host__ __device__ Reply after(int64_t n) const {
        return {words ? words + n * (sizeof(T) / 4) : nullptr, stamp};
    }
    __device__ void put(int64_t index, uint32_t word) const {
        ((volatile uint64_t *)words)[index] = (uint64_t)stamp << 32 | word;
    }
    /* A whole warp sends a record that all of its lanes can read. */
    template <class T> __device__ void put_from_warp(const T *record) const {
        static_assert(sizeof(T) <= 32 * 4);
        if (unsigned i = threadIdx.x % 32; i < sizeof(T) / 4) put(i, ((const uint32_t *)record)[i]);
    }
};

/* A stream, with small messages to and from its kernels.
 *
 * A message has one copy in pinned memory and one on the device. Both last until the first
 * message after the next wait. All the messages before a launch travel in one transfer. A kernel
 * makes a small transfer, since it follows other kernels sooner than a copy does. */
class Queue {
  public:
    const int device = current_device(); /* which must be current for every call */

    operator cudaStream_t() const { return stream; }

    /* Upload an array into memory of its own. */
    template <class T> T *place(DeviceMemory *owner, const T *host, size_t n) {
        *owner = allocate_device(n * sizeof(T));
        upload(owner->get(), host, n * sizeof(T));
        return (T *)owner->get();
    }

    template <class T> T *send(const T *host, size_t n) {
        return (T *)post(host, n * sizeof(T));
    }
    template <class T> T *send(const std::vector<T> &host) {
        return send(host.data(), host.size());
    }
    template <class T> T *zeros(size_t n) { return (T *)post(nullptr, n * sizeof(T)); }

    /* Wait for the kernels, and return the host's copy of a message that they wrote to. */
    template <class T> const T *fetch(const T *message, size_t n) {
        return (const T *)collect((const char *)message, n * sizeof(T));
    }

    template <class T> void fetch_into(T *host, const T *message, size_t n) {
        std::copy_n(fetch(message, n), n, host);
    }

    /* Return room for a reply of so many bytes. It lasts until the next call, or a download. */
    Reply reply(size_t size);

    /* Wait for some records of a reply, and copy them. */
    template <class T> void hear(Reply reply, T *records, size_t n) {
        static_assert(sizeof(T) % 4 == 0);
        listen(reply, (char *)records, n * sizeof(T));
    }

    /* Call it after hearing from the last kernel that uses a message. */
    void end_wait();

    /* Have `lay_out(arena)` place arrays in device memory, which lasts until the next call. */
    template <class LayOut> void borrow(LayOut lay_out) {
        Arena measured = {0};
        lay_out(measured);
        Arena arena = {(uintptr_t)make_scratch(measured.end)};
        lay_out(arena);
    }

    /* Launch with the next step, so that the messages of both travel together. */
    template <class... Parameters, class... Arguments>
    void launch_later(void (*kernel)(Parameters...), int64_t blocks, int threads, size_t shared,
                      Arguments... arguments) {
        if (postponed) flush();
        postponed = [=] { launch(kernel, blocks, threads, shared, arguments...); };
    }

    template <class... Parameters, class... Arguments>
    void launch(void (*kernel)(Parameters...), int64_t blocks, int threads, size_t shared,
                Arguments... arguments) {
        if (blocks == 0) return;
        flush();
        kernel<<<(unsigned)blocks, threads, shared, stream>>>(arguments...);
        CHECK(cudaGetLastError());
    }

    /* Upload into an array that an `Arena` placed, after the kernels launched so far. */
    void put(void *device, const void *host, size_t size);

    void upload(void *device, const void *host, size_t size);
    void download(void *host, const void *device, size_t size);
    void clear(void *device, size_t size);
    void wait();

  private:
    struct Page {
        PinnedMemory host;
        DeviceMemory device;
        size_t size, used, sent;
    };
    std::vector<Page> pages;
    PinnedMemory replies;
    DeviceMemory scratch;
    size_t reply_size = 0, scratch_size = 0;
    size_t stamped_words = 0; /* so many of `replies` hold zero or an earlier stamp */
    uint32_t stamp = 0;
    std::function<void()> postponed;
    Stream stream;

    Page &page_for(size_t size);
    char *post(const void *host, size_t size);
    void deliver(void *device, const char *pinned, size_t size);
    const char *collect(const char *message, size_t size);
    void listen(Reply reply, char *host, size_t size);
    char *make_scratch(size_t size);
    void flush();
    void catch_up();
};

}  // namespace bonsai

#endif
