// A stand-in for CUDA's asynchronous copies. Each is as unkind as a GPU may be: it spoils its
// destination at once, and arrives only when its thread waits for it.
#pragma once

#include "cuda_runtime.h"

inline void __pipeline_memcpy_async(void *to, const void *from, size_t bytes, size_t zeros = 0,
                                    int line = __builtin_LINE()) {
  using namespace emulator;
  static const char nothing[16] __attribute__((aligned(16))) = {};
  if (zeros && zeros != bytes) fault("line %d: only whole copies of zeros are emulated", line);
  if (zeros) from = nothing;
  if ((bytes != 4 && bytes != 8 && bytes != 16) || (uintptr_t(to) | uintptr_t(from)) % bytes) {
    fault("line %d: an asynchronous copy is of 4, 8 or 16 bytes, aligned to its size", line);
  }
  if (!zeros && !holder_of(from, bytes)) fault("line %d: an asynchronous copy must read global memory", line);
  memset(to, dirt, bytes);
  running->copies.add({to, from, bytes, running->copies.committed});
}

inline void __pipeline_commit() { ++emulator::running->copies.committed; }

inline void __pipeline_wait_prior(size_t groups) { emulator::running->copies.finish_all_but(groups); }
