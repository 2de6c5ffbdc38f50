// The functions that device code has built in.
#pragma once

#include <limits.h>
#include <math.h>
#include <string.h>

#include "block.h"
#include "runtime.h"

inline void __syncthreads(int line = __builtin_LINE()) {
  emulator::wait_at(emulator::State::at_block_barrier, line);
}

inline int __syncthreads_or(int vote, int line = __builtin_LINE()) {
  static int any;
  any = 0;
  __syncthreads(line);
  any |= vote != 0;
  __syncthreads(line);
  const int result = any;
  __syncthreads(line);
  return result;
}

// Blocks run one at a time, so memory is always in order.
inline void __threadfence() {}

inline void __syncwarp(unsigned mask = emulator::whole_warp, int line = __builtin_LINE()) {
  emulator::wait_for_warp(mask, line);
}

namespace emulator {

// A GPU gives an undefined value for a lane that takes no part; here it is dirt.
template <class T>
T shuffle(unsigned mask, T value, unsigned source, int line) {
  T result;
  meet_warp(mask, line, &value, [&] {
    if (const T *offered = offer_of<T>(source)) result = *offered;
    else memset(&result, dirt, sizeof result);
  });
  return result;
}

// Shuffles stay within aligned groups of `width` lanes.
inline unsigned first_of_group(int width) { return running->lane & -width; }

inline unsigned unless_beyond_group(unsigned source, int width) {
  return source < first_of_group(width) + width ? source : running->lane;
}

template <class To, class From>
To same_bits(From value) { return __builtin_bit_cast(To, value); }

// Conversions to integers saturate on a GPU. NaN gives zero from float to 32 bits, and otherwise
// the sign bit alone.
template <class Integer, class Float>
Integer saturated(Float value, Integer lowest, Integer highest) {
  if (value != value) {
    return sizeof(Float) == 4 && sizeof(Integer) == 4 ? 0 : Integer(1) << (8 * sizeof(Integer) - 1);
  }
  return value <= Float(lowest) ? lowest : value >= Float(highest) ? highest : Integer(value);
}

// Keeps the host compiler from fusing an operation with its neighbours.
template <class T>
T rounded(T value) {
  asm("" : "+x"(value));
  return value;
}

}  // namespace emulator

template <class T>
T __shfl_sync(unsigned mask, T value, int lane, int width = warpSize, int line = __builtin_LINE()) {
  return emulator::shuffle(mask, value, emulator::first_of_group(width) + (lane & (width - 1)), line);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = warpSize, int line = __builtin_LINE()) {
  const unsigned source = emulator::running->lane ^ bits;
  return emulator::shuffle(mask, value, emulator::unless_beyond_group(source, width), line);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned distance, int width = warpSize,
                   int line = __builtin_LINE()) {
  const unsigned source = emulator::running->lane + distance;
  return emulator::shuffle(mask, value, emulator::unless_beyond_group(source, width), line);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance, int width = warpSize,
                 int line = __builtin_LINE()) {
  const unsigned lane = emulator::running->lane;
  return emulator::shuffle(mask, value, lane % width < distance ? lane : lane - distance, line);
}

// Threads change over only at barriers, so every operation is atomic.
#define EMULATED_INTEGER_FUNCTIONS(T)                                                        \
  inline T min(T a, T b) { return a < b ? a : b; }                                           \
  inline T max(T a, T b) { return a > b ? a : b; }                                           \
  inline T atomicExch(T *at, T value) { const T old = *at; *at = value; return old; }        \
  inline T atomicAdd(T *at, T value) { return atomicExch(at, *at + value); }                 \
  inline T atomicOr(T *at, T value) { return atomicExch(at, *at | value); }                  \
  inline T atomicMin(T *at, T value) { return atomicExch(at, min(*at, value)); }             \
  inline T atomicMax(T *at, T value) { return atomicExch(at, max(*at, value)); }             \
  inline T atomicCAS(T *at, T expected, T value) { return atomicExch(at, *at == expected ? value : *at); }
EMULATED_INTEGER_FUNCTIONS(int)
EMULATED_INTEGER_FUNCTIONS(unsigned)
EMULATED_INTEGER_FUNCTIONS(long)
EMULATED_INTEGER_FUNCTIONS(unsigned long)
EMULATED_INTEGER_FUNCTIONS(long long)
EMULATED_INTEGER_FUNCTIONS(unsigned long long)
#undef EMULATED_INTEGER_FUNCTIONS
inline unsigned atomicInc(unsigned *at, unsigned last) { return atomicExch(at, *at >= last ? 0 : *at + 1); }

template <class T>
T __ldg(const T *at) { return *at; }

inline int __float_as_int(float x) { return emulator::same_bits<int>(x); }
inline unsigned __float_as_uint(float x) { return emulator::same_bits<unsigned>(x); }
inline float __int_as_float(int x) { return emulator::same_bits<float>(x); }
inline float __uint_as_float(unsigned x) { return emulator::same_bits<float>(x); }
inline long long __double_as_longlong(double x) { return emulator::same_bits<long long>(x); }
inline double __longlong_as_double(long long x) { return emulator::same_bits<double>(x); }

#define EMULATED_CONVERSIONS(name, T, lowest, highest)                                          \
  inline T __float2##name##_rz(float x) { return emulator::saturated<T>(x, lowest, highest); }  \
  inline T __float2##name##_rn(float x) { return __float2##name##_rz(rintf(x)); }               \
  inline T __double2##name##_rz(double x) { return emulator::saturated<T>(x, lowest, highest); }
EMULATED_CONVERSIONS(int, int, INT_MIN, INT_MAX)
EMULATED_CONVERSIONS(uint, unsigned, 0, UINT_MAX)
EMULATED_CONVERSIONS(ll, long long, LLONG_MIN, LLONG_MAX)
EMULATED_CONVERSIONS(ull, unsigned long long, 0, ULLONG_MAX)
#undef EMULATED_CONVERSIONS

inline float __fadd_rn(float a, float b) { return emulator::rounded(a + b); }
inline float __fsub_rn(float a, float b) { return emulator::rounded(a - b); }
inline float __fmul_rn(float a, float b) { return emulator::rounded(a * b); }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline double __dadd_rn(double a, double b) { return emulator::rounded(a + b); }
inline double __dsub_rn(double a, double b) { return emulator::rounded(a - b); }
inline double __dmul_rn(double a, double b) { return emulator::rounded(a * b); }
inline float rsqrtf(float x) noexcept { return 1 / sqrtf(x); }
inline double rsqrt(double x) noexcept { return 1 / sqrt(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
