// Runs one block's threads. Each runs for as long as it can before the next starts, and each warp
// likewise, which is the schedule least kind to a missing barrier.
#pragma once

#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#include "fiber.h"
#include "language.h"

namespace emulator {

#ifdef EMULATED_REVERSE_ORDER
constexpr bool reverse_order = true;
#else
constexpr bool reverse_order = false;
#endif

constexpr unsigned most_threads = 1024;
constexpr unsigned whole_warp = 0xffffffff;

// Which of `count` threads, warps or blocks has the given turn.
inline uint64_t in_order(uint64_t turn, uint64_t count) {
  return reverse_order ? count - 1 - turn : turn;
}

inline dim3 unflatten(uint64_t index, dim3 size) {
  return dim3(index % size.x, index / size.x % size.y, index / size.x / size.y);
}

enum class State { ready, at_warp_barrier, at_block_barrier, finished };

// A thread's asynchronous copies that have not arrived, oldest first.
struct PendingCopies {
  struct Copy {
    void *to;
    const void *from;
    size_t bytes, group;
  };
  Copy *copies;
  size_t count, room, committed;

  void add(Copy copy) {
    if (count == room) copies = static_cast<Copy *>(realloc(copies, (room = 2 * room + 16) * sizeof copy));
    copies[count++] = copy;
  }

  void finish_all_but(size_t groups) {
    size_t kept = 0;
    for (Copy *copy = copies; copy < copies + count; ++copy) {
      if (copy->group + groups < committed) memcpy(copy->to, copy->from, copy->bytes);
      else copies[kept++] = *copy;
    }
    count = kept;
  }
};

struct Thread {
  Fiber fiber;
  dim3 index;
  unsigned lane;
  State state;
  int line;           // Of the barrier that it waits at.
  unsigned mask;      // The lanes that it waits for.
  const void *offer;  // What it shows to its warp, during a collective operation.
  PendingCopies copies;
};

// A kernel with its arguments.
struct Call {
  void (*invoke)(const void *closure);
  const void *closure;
};

inline Thread threads[most_threads];
inline Thread *running;
inline Call call;
inline bool faulted;

// Says what is wrong and fails the launch. Within a kernel it does not return.
__attribute__((format(printf, 1, 2))) inline void fault(const char *format, ...) {
  va_list values;
  va_start(values, format);
  fputs("emulated CUDA: ", stderr);
  vfprintf(stderr, format, values);
  va_end(values);
  fprintf(stderr, ", in block (%u, %u, %u)\n", blockIdx.x, blockIdx.y, blockIdx.z);
  faulted = true;
  if (running) running->fiber.suspend();
}

inline void wait_at(State barrier, int line, unsigned mask = 0) {
  running->state = barrier;
  running->line = line;
  running->mask = mask;
  running->fiber.suspend();
}

inline void wait_for_warp(unsigned mask, int line) {
  if (!(mask >> running->lane & 1)) {
    fault("line %d: lane %u is not in its own mask %#x", line, running->lane, mask);
  }
  wait_at(State::at_warp_barrier, line, mask);
}

// Shows `offer` to the lanes in `mask`, and calls `read` while all of theirs can be seen.
template <class Read>
void meet_warp(unsigned mask, int line, const void *offer, Read read) {
  running->offer = offer;
  wait_for_warp(mask, line);
  read();
  wait_for_warp(mask, line);
  running->offer = nullptr;
}

// Null for a lane that takes no part.
template <class T>
const T *offer_of(unsigned lane) {
  const bool takes_part = running->mask >> lane & 1;
  return takes_part ? static_cast<const T *>((running - running->lane)[lane].offer) : nullptr;
}

inline void thread_main() {
  running->fiber.arrive();
  call.invoke(call.closure);
  wait_at(State::finished, 0);
}

// Frees the lanes that wait with `first`, if all that its mask names have come or finished.
inline bool release_lanes(Thread *warp, unsigned lanes, const Thread &first) {
  unsigned arrived = 0;
  for (unsigned lane = 0; lane < lanes; ++lane) {
    const Thread &other = warp[lane];
    if (!(first.mask >> lane & 1) || other.state == State::finished) continue;
    if (other.state != State::at_warp_barrier) return false;
    if (other.mask != first.mask || other.line != first.line) return false;
    arrived |= 1u << lane;
  }
  for (unsigned lane = 0; lane < lanes; ++lane) {
    if (arrived >> lane & 1) warp[lane].state = State::ready;
  }
  return true;
}

// Runs a warp until each of its lanes has finished or waits for the block.
inline void run_warp(Thread *warp, unsigned lanes) {
  for (bool released = true; released;) {
    for (unsigned turn = 0; turn < lanes; ++turn) {
      Thread &thread = warp[in_order(turn, lanes)];
      if (thread.state != State::ready) continue;
      threadIdx = thread.index;
      running = &thread;
      thread.fiber.resume();
      running = nullptr;
      if (faulted) return;
    }
    released = false;
    const Thread *stuck = nullptr;
    for (Thread *thread = warp; thread < warp + lanes; ++thread) {
      if (thread->state != State::at_warp_barrier) continue;
      if (release_lanes(warp, lanes, *thread)) released = true;
      else stuck = thread;
    }
    if (stuck && !released) fault("line %d: only some lanes of a warp came here", stuck->line);
  }
}

// Lets a block pass its barrier. False when there is nothing more to run.
inline bool release_block(unsigned count) {
  const int line = threads[0].line;
  for (Thread *thread = threads; thread < threads + count; ++thread) {
    if (thread->line != line) {
      fault("line %d: only some threads of a block came to this barrier", line ? line : thread->line);
      return false;
    }
    if (thread->state == State::at_block_barrier) thread->state = State::ready;
  }
  return threads[0].state == State::ready;
}

inline void run_block(unsigned count) {
  for (Thread *thread = threads; thread < threads + count; ++thread) {
    thread->state = State::ready;
    thread->copies.count = 0;
    thread->fiber.restart(thread_main);
  }
  const unsigned warps = (count + warpSize - 1) / warpSize;
  do {
    for (unsigned turn = 0; turn < warps && !faulted; ++turn) {
      const unsigned first = in_order(turn, warps) * warpSize;
      run_warp(threads + first, count - first < warpSize ? count - first : warpSize);
    }
  } while (!faulted && release_block(count));
}

}  // namespace emulator

// -fsanitize=alignment calls this. x86 forgives a misaligned access, and a GPU does not.
extern "C" __attribute__((used, visibility("hidden"))) inline void __ubsan_handle_type_mismatch_v1(
    void *site, void *address) {
  struct Location { const char *file; unsigned line; };
  const Location *location = static_cast<const Location *>(site);
  emulator::fault("%s:%u: misaligned address %p", location->file, location->line, address);
  abort();  // Reached only from host code.
}
