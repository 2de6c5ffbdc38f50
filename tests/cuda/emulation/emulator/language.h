// CUDA's keywords, built-in variables and vector types.
#pragma once

#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// Blocks run one at a time, so a static array is shared by exactly one block. The section lets
// the launcher find such arrays, to fill them with dirt.
#define __shared__ static __attribute__((section("emulated_shared")))

#define EMULATED_VECTORS(name, T)                                       \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                    \
  struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; };              \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }            \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
EMULATED_VECTORS(float, float)
EMULATED_VECTORS(int, int)
EMULATED_VECTORS(uint, unsigned)
EMULATED_VECTORS(ushort, unsigned short)
EMULATED_VECTORS(uchar, unsigned char)
#undef EMULATED_VECTORS

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

// Under nvcc this is an `extern __shared__` array. Here each launch has exactly what it asked for.
inline unsigned char *dynamic_shared;

inline dim3 threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = 32;
