// cudaLaunchKernel: checks what a GPU would refuse, then runs the grid a block at a time.
#pragma once

#include <utility>

#include "block.h"
#include "runtime.h"

// The linker's bounds of all __shared__ arrays. Both are null where there are none.
extern "C" __attribute__((weak, visibility("hidden"))) unsigned char __start_emulated_shared[],
    __stop_emulated_shared[];

namespace emulator {

// These reach across the red zones between arrays, so the sanitizer must not watch them.
struct SharedBytes {
  unsigned char *start = __start_emulated_shared, *end = __stop_emulated_shared;

  void soil() const {
    void *to = start;
    size_t count = end - start;
    asm volatile("rep stosb" : "+D"(to), "+c"(count) : "a"(dirt) : "memory");
  }

  __attribute__((no_sanitize_address)) void shrink_to_written() {
    while (start < end && *start == dirt) ++start;
    while (start < end && end[-1] == dirt) --end;
  }
};

inline uint64_t volume(dim3 size) { return uint64_t(size.x) * size.y * size.z; }

inline bool within_limits(dim3 grid, dim3 block) {
  return volume(grid) && grid.x <= INT32_MAX && grid.y <= 65535 && grid.z <= 65535 &&
         volume(block) && volume(block) <= most_threads && block.z <= 64;
}

inline cudaError_t run_grid(dim3 grid, dim3 block, size_t shared_bytes) {
  gridDim = grid;
  blockDim = block;
  faulted = false;
  const unsigned count = volume(block);
  for (unsigned flat = 0; flat < most_threads; ++flat) {
    threads[flat].index = unflatten(flat, block);
    threads[flat].lane = flat % warpSize;
    threads[flat].offer = nullptr;
  }
  // Where AddressSanitizer is off, only these bytes show that a kernel went past its share.
#ifdef __SANITIZE_ADDRESS__
  constexpr size_t guard_bytes = 0;
#else
  constexpr size_t guard_bytes = 4096;
#endif
  if (posix_memalign(reinterpret_cast<void **>(&dynamic_shared), 128, shared_bytes + guard_bytes)) abort();
  memset(dynamic_shared + shared_bytes, dirt, guard_bytes);
  SharedBytes shared;
  for (uint64_t turn = 0; turn < volume(grid) && !faulted; ++turn) {
    blockIdx = unflatten(in_order(turn, volume(grid)), grid);
    shared.soil();
    memset(dynamic_shared, dirt, shared_bytes);
    run_block(count);
    // Soiling the arrays of every other kernel as well would take longer than most blocks.
    if (turn == 0) shared.shrink_to_written();
  }
  for (size_t at = shared_bytes; at < shared_bytes + guard_bytes && !faulted; ++at) {
    if (dynamic_shared[at] != dirt) fault("a kernel wrote past its dynamic shared memory");
  }
  free(dynamic_shared);
  if (!faulted) return cudaSuccess;
  for (unsigned flat = 0; flat < count; ++flat) threads[flat].fiber.abandon();
  return cudaErrorLaunchFailure;
}

template <class T>
bool device_can_use(const T &) { return true; }

template <class T>
bool device_can_use(T *pointer) {
  const Allocation *holder = holder_of(pointer, 0);
  return !pointer || (holder && holder->device == current_device);
}

struct Shape {
  dim3 grid, block;
  size_t shared_bytes;
};

// Runs a kernel on arguments that stay in place for as long as it does.
template <class... Parameters>
cudaError_t run_kernel(void (*kernel)(Parameters...), Shape shape, Parameters... arguments) {
  if (!(device_can_use(arguments) && ...)) return cudaErrorIllegalAddress;
  const auto bound = [&] { kernel(arguments...); };
  call = {[](const void *closure) { (*static_cast<decltype(&bound)>(closure))(); }, &bound};
  return run_grid(shape.grid, shape.block, shape.shared_bytes);
}

template <class... Parameters, size_t... position>
Captured *bind(void (*kernel)(Parameters...), Shape shape, void **arguments, std::index_sequence<position...>) {
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "A kernel takes at most 4 KiB of arguments.");
  const auto with_copies = [&](Parameters... copies) {
    return kept([=] { return run_kernel<Parameters...>(kernel, shape, copies...); });
  };
  return with_copies(*static_cast<Parameters *>(arguments[position])...);
}

// The launch as work for a stream, with copies of its arguments.
template <class... Parameters>
Captured *bind(void (*kernel)(Parameters...), Shape shape, void **arguments) {
  return bind(kernel, shape, arguments, std::index_sequence_for<Parameters...>());
}

// A kernel has 48 KiB of dynamic shared memory unless it asks for more, and never more than this.
constexpr int usual_shared_bytes = 48 * 1024, most_shared_bytes = 99 * 1024;

struct Allowance {
  const void *kernel;
  size_t shared_bytes;
  Allowance *next;
};
inline Allowance *allowances;

inline cudaError_t allow_shared(const void *kernel, int bytes) {
  if (bytes > most_shared_bytes) return cudaErrorInvalidValue;
  if (bytes > usual_shared_bytes) allowances = new Allowance{kernel, size_t(bytes), allowances};
  return cudaSuccess;
}

template <class Bind>
cudaError_t launch(const void *kernel, Shape shape, cudaStream_t stream, Bind bound) {
  const Allowance *own = allowances;
  while (own && own->kernel != kernel) own = own->next;
  if (shape.shared_bytes > (own ? own->shared_bytes : usual_shared_bytes)) return cudaErrorInvalidValue;
  if (!within_limits(shape.grid, shape.block)) return cudaErrorInvalidConfiguration;
  if (stream && stream->device != current_device) return cudaErrorInvalidResourceHandle;
  return submit(stream, bound());
}

}  // namespace emulator

template <class... Parameters>
cudaError_t cudaLaunchKernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, void **arguments,
                             size_t shared_bytes = 0, cudaStream_t stream = nullptr) {
  using namespace emulator;
  const Shape shape = {grid, block, shared_bytes};
  const auto bound = [&] { return emulator::bind(kernel, shape, arguments); };
  return runtime_call([&] { return launch(reinterpret_cast<void *>(kernel), shape, stream, bound); });
}

enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
enum cudaLaunchAttributeID { cudaLaunchAttributeProgrammaticStreamSerialization };
struct cudaFuncAttributes { int ptxVersion; };
struct cudaLaunchAttribute {
  cudaLaunchAttributeID id;
  struct { int programmaticStreamSerializationAllowed; } val;
};
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
  cudaLaunchAttribute *attrs;
  unsigned numAttrs;
};

// Kernels never overlap here, as on the sm_80 that this claims to be.
template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, Kernel *) {
  attributes->ptxVersion = 80;
  return emulator::machine_status();
}

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel *kernel, cudaFuncAttribute, int bytes) {
  return emulator::runtime_call([&] { return emulator::allow_shared(reinterpret_cast<void *>(kernel), bytes); });
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                               Arguments... arguments) {
  if (config->numAttrs) return cudaErrorInvalidValue;
  void *addresses[] = {&arguments...};
  return cudaLaunchKernel(kernel, config->gridDim, config->blockDim, addresses, config->dynamicSmemBytes,
                          config->stream);
}

// What lets driver.cpp launch a kernel of a module, which it finds by name.
#define EMULATED_EXPORT(kernel)                                                                \
  extern "C" emulator::Captured *emulated_##kernel(emulator::Shape shape, void **arguments) { \
    return emulator::bind(glowpy::kernel, shape, arguments);                                  \
  }
