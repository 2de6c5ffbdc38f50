// The everyday calls of the CUDA runtime. Work is done by the time that its call returns, unless
// its stream is being captured.
//
// Tests choose the machine through the environment:
//   EMULATED_CUDA_DRIVER=0     there is no driver
//   EMULATED_CUDA_DEVICES=N    the number of devices; 2 unless set
//   EMULATED_CUDA_MEMORY=N     the bytes of each device; 8 GiB unless set
#pragma once

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define EMULATED_ERRORS(ERROR)                                                        \
  ERROR(cudaSuccess, 0, "no error")                                                   \
  ERROR(cudaErrorInvalidValue, 1, "invalid argument")                                 \
  ERROR(cudaErrorMemoryAllocation, 2, "out of memory")                                \
  ERROR(cudaErrorInitializationError, 3, "the runtime could not start")               \
  ERROR(cudaErrorInvalidConfiguration, 9, "the grid or block is out of range")        \
  ERROR(cudaErrorStubLibrary, 34, "the driver is a stub")                             \
  ERROR(cudaErrorInsufficientDriver, 35, "the driver is absent or too old")           \
  ERROR(cudaErrorNoDevice, 100, "there is no device")                                 \
  ERROR(cudaErrorInvalidDevice, 101, "there is no such device")                       \
  ERROR(cudaErrorNoKernelImageForDevice, 209, "the code was built for another device") \
  ERROR(cudaErrorInvalidResourceHandle, 400, "the stream is another device's")        \
  ERROR(cudaErrorIllegalState, 401, "the stream is not in a state for that")          \
  ERROR(cudaErrorIllegalAddress, 700, "a kernel used memory that is not its device's") \
  ERROR(cudaErrorLaunchFailure, 719, "a kernel failed")                               \
  ERROR(cudaErrorStreamCaptureUnsupported, 900, "not allowed during a capture")       \
  ERROR(cudaErrorStreamCaptureInvalidated, 901, "an earlier error spoiled the capture") \
  ERROR(cudaErrorStreamCaptureImplicit, 906, "the default stream would join a capture")

enum cudaError_t {
#define EMULATED_ENUMERATOR(name, code, words) name = code,
  EMULATED_ERRORS(EMULATED_ENUMERATOR)
};

inline const char *cudaGetErrorString(cudaError_t error) {
#define EMULATED_WORDS(name, code, words) if (error == name) return words;
  EMULATED_ERRORS(EMULATED_WORDS)
  return "unknown error";
}

inline const char *cudaGetErrorName(cudaError_t error) {
#define EMULATED_NAME(name, code, words) if (error == name) return #name;
  EMULATED_ERRORS(EMULATED_NAME)
  return "unknown error";
}

enum cudaMemcpyKind {
  cudaMemcpyHostToHost,
  cudaMemcpyHostToDevice,
  cudaMemcpyDeviceToHost,
  cudaMemcpyDeviceToDevice,
  cudaMemcpyDefault,
};

namespace emulator {

// Work that a capture has put aside.
struct Captured {
  Captured *next = nullptr, *substitute = nullptr;
  virtual cudaError_t replay() = 0;
  virtual ~Captured() {
    delete substitute;
    while (Captured *later = next) {  // A graph may be too long for recursion.
      next = later->next;
      later->next = nullptr;
      delete later;
    }
  }
};

}  // namespace emulator

struct CUgraph_st {
  emulator::Captured *first = nullptr, *last = nullptr;
  bool is_spoiled = false;
  int owners = 1;
};
struct CUstream_st {
  int device;
  bool is_blocking;  // Whether the default stream waits for it.
  CUgraph_st *capture;
};
struct CUevent_st { timespec recorded; };
typedef CUstream_st *cudaStream_t;
typedef CUevent_st *cudaEvent_t;
constexpr unsigned cudaStreamNonBlocking = 1;

namespace emulator {

constexpr int dirt = 0xff;  // NaN in every float format, and -1 as an index.

struct Allocation {
  char *start;
  size_t bytes;
  int device;
  Allocation *next;
};

inline Allocation *allocations;
inline thread_local int current_device;
inline thread_local cudaError_t last_error;

// Host threads take turns at the allocations and at the fibers.
inline pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
struct Lock {
  Lock() { pthread_mutex_lock(&mutex); }
  ~Lock() { pthread_mutex_unlock(&mutex); }
};

inline long long setting(const char *name, long long otherwise) {
  const char *text = getenv(name);
  return text ? atoll(text) : otherwise;
}

inline int device_count() { return setting("EMULATED_CUDA_DEVICES", 2); }
inline size_t device_bytes() { return setting("EMULATED_CUDA_MEMORY", 8ll << 30); }

inline size_t free_bytes() {
  size_t used = 0;
  for (Allocation *each = allocations; each; each = each->next) {
    if (each->device == current_device) used += each->bytes;
  }
  return used < device_bytes() ? device_bytes() - used : 0;
}

// The allocation that holds all of these bytes, if any does.
inline const Allocation *holder_of(const void *pointer, size_t bytes) {
  const char *start = static_cast<const char *>(pointer);
  for (Allocation *each = allocations; each; each = each->next) {
    if (each->start <= start && start + bytes <= each->start + each->bytes) return each;
  }
  return nullptr;
}

// What every call does around its own work.
template <class Work>
cudaError_t runtime_call(Work work) {
  Lock lock;
  const cudaError_t error = !setting("EMULATED_CUDA_DRIVER", 1) ? cudaErrorInsufficientDriver
                            : device_count() == 0               ? cudaErrorNoDevice
                                                                : work();
  if (error != cudaSuccess) last_error = error;
  return error;
}

inline cudaError_t machine_status() { return runtime_call([] { return cudaSuccess; }); }

// The stream that is being captured in CUDA's global mode. The emulation has one at a time.
inline cudaStream_t capturing;

inline cudaError_t spoil_capture(cudaError_t error) {
  capturing->capture->is_spoiled = true;
  return error;
}

inline bool would_join_capture(cudaStream_t stream) {
  return !stream && capturing && capturing->is_blocking;
}

// A call that waits for the whole device, or may do so.
template <class Work>
cudaError_t synchronous_call(Work work) {
  return runtime_call([&] { return capturing ? spoil_capture(cudaErrorStreamCaptureUnsupported) : work(); });
}

template <class Work>
Captured *kept(Work work) {
  struct Kept : Captured {
    Work work;
    explicit Kept(Work given) : work(given) {}
    cudaError_t replay() override { return work(); }
  };
  return new Kept(work);
}

// Does the work at once, or adds it to the stream's capture.
inline cudaError_t submit(cudaStream_t stream, Captured *work) {
  CUgraph_st *graph = stream ? stream->capture : nullptr;
  if (graph && !graph->is_spoiled) {
    graph->last = (graph->last ? graph->last->next : graph->first) = work;
    return cudaSuccess;
  }
  const cudaError_t error = graph                        ? cudaErrorStreamCaptureInvalidated
                            : would_join_capture(stream) ? spoil_capture(cudaErrorStreamCaptureImplicit)
                                                         : work->replay();
  delete work;
  return error;
}

template <class Work>
cudaError_t enqueue(cudaStream_t stream, Work work) { return submit(stream, kept(work)); }

}  // namespace emulator

inline cudaError_t cudaPeekAtLastError() { return emulator::last_error; }

inline cudaError_t cudaGetLastError() {
  const cudaError_t error = emulator::last_error;
  emulator::last_error = cudaSuccess;
  return error;
}

inline cudaError_t cudaDriverGetVersion(int *version) {
  *version = 13000;
  return cudaSuccess;
}

inline cudaError_t cudaGetDeviceCount(int *count) {
  const cudaError_t error = emulator::machine_status();
  if (error == cudaSuccess) *count = emulator::device_count();
  return error;
}

inline cudaError_t cudaGetDevice(int *device) {
  const cudaError_t error = emulator::machine_status();
  if (error == cudaSuccess) *device = emulator::current_device;
  return error;
}

inline cudaError_t cudaSetDevice(int device) {
  return emulator::runtime_call([&] {
    if (device < 0 || device >= emulator::device_count()) return cudaErrorInvalidDevice;
    emulator::current_device = device;
    return cudaSuccess;
  });
}

inline cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
  return emulator::runtime_call([&] {
    *free = emulator::free_bytes();
    *total = emulator::device_bytes();
    return cudaSuccess;
  });
}

template <class T>
cudaError_t cudaMalloc(T **pointer, size_t bytes) {
  using namespace emulator;
  return synchronous_call([&] {
    void *start = nullptr;
    if (bytes) {
      if (bytes > free_bytes() || posix_memalign(&start, 256, bytes)) return cudaErrorMemoryAllocation;
      memset(start, dirt, bytes);
      allocations = new Allocation{static_cast<char *>(start), bytes, current_device, allocations};
    }
    *pointer = static_cast<T *>(start);
    return cudaSuccess;
  });
}

inline cudaError_t cudaFree(void *pointer) {
  using namespace emulator;
  return synchronous_call([&] {
    if (!pointer) return cudaSuccess;
    Allocation **link = &allocations;
    while (*link && (*link)->start != pointer) link = &(*link)->next;
    Allocation *found = *link;
    if (!found) return cudaErrorInvalidValue;
    *link = found->next;
    free(pointer);
    delete found;
    return cudaSuccess;
  });
}

template <class T>
cudaError_t cudaMallocHost(T **pointer, size_t bytes) {
  return emulator::synchronous_call([&] {
    const bool failed = posix_memalign(reinterpret_cast<void **>(pointer), 256, bytes);
    return failed ? cudaErrorMemoryAllocation : cudaSuccess;
  });
}

inline cudaError_t cudaFreeHost(void *pointer) {
  free(pointer);
  return emulator::machine_status();
}

inline cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                                   cudaStream_t stream = nullptr) {
  using namespace emulator;
  return runtime_call([&] {
    if (!bytes) return cudaSuccess;
    const int actual_kind = 2 * !!holder_of(from, bytes) + !!holder_of(to, bytes);
    if (kind != cudaMemcpyDefault && kind != actual_kind) return cudaErrorInvalidValue;
    return enqueue(stream, [=] { return memcpy(to, from, bytes), cudaSuccess; });
  });
}

inline cudaError_t cudaMemsetAsync(void *to, int byte, size_t bytes, cudaStream_t stream = nullptr) {
  using namespace emulator;
  return runtime_call([&] {
    if (!bytes) return cudaSuccess;
    if (!holder_of(to, bytes)) return cudaErrorInvalidValue;
    return enqueue(stream, [=] { return memset(to, byte, bytes), cudaSuccess; });
  });
}

inline cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, cudaMemcpyKind kind) {
  return cudaMemcpyAsync(to, from, bytes, kind);
}

inline cudaError_t cudaMemset(void *to, int byte, size_t bytes) { return cudaMemsetAsync(to, byte, bytes); }

inline cudaError_t cudaDeviceSynchronize() { return emulator::synchronous_call([] { return cudaSuccess; }); }
inline cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaDeviceSynchronize(); }

inline cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  using namespace emulator;
  return runtime_call([&] {
    if (would_join_capture(stream)) return spoil_capture(cudaErrorStreamCaptureImplicit);
    if (!stream || !stream->capture) return cudaSuccess;
    stream->capture->is_spoiled = true;
    return cudaErrorStreamCaptureUnsupported;
  });
}

inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
  const cudaError_t error = emulator::machine_status();
  if (error == cudaSuccess) {
    *stream = new CUstream_st{emulator::current_device, flags != cudaStreamNonBlocking, nullptr};
  }
  return error;
}

inline cudaError_t cudaStreamCreate(cudaStream_t *stream) { return cudaStreamCreateWithFlags(stream, 0); }

inline cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete stream;
  return emulator::machine_status();
}

inline cudaError_t cudaEventCreate(cudaEvent_t *event) {
  const cudaError_t error = emulator::machine_status();
  if (error == cudaSuccess) *event = new CUevent_st{};
  return error;
}

inline cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return emulator::machine_status();
}

inline cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream = nullptr) {
  const auto record = [=] { return clock_gettime(CLOCK_MONOTONIC, &event->recorded), cudaSuccess; };
  return emulator::runtime_call([&] { return emulator::enqueue(stream, record); });
}

inline cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const timespec &from = start->recorded, &to = end->recorded;
  *milliseconds = (to.tv_sec - from.tv_sec) * 1e3 + (to.tv_nsec - from.tv_nsec) * 1e-6;
  return emulator::machine_status();
}
