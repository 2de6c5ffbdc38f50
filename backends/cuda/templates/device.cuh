// NVRTC has the C library's functions built in, and none of its headers.
#ifndef __CUDACC_RTC__
#include <cuda_runtime.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#endif
@INCLUDES@

// Not every model uses every helper.
#ifdef __CUDACC__
#pragma nv_diag_suppress declared_but_not_referenced
#pragma nv_diag_suppress set_but_not_used
#endif

namespace glowpy {

// Python builds the kernels alone, and finds them by name. In a program they are private.
#ifdef GLOWPY_KERNELS_ONLY
#define KERNEL extern "C" __global__ void
#else
#define KERNEL __global__ void
namespace {
#endif

#ifdef __CUDACC_RTC__
using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long long;
#endif

// Wide enough to count the elements of any tensor in this model.
using Index = @INDEX@;

enum Status : int {
@STATUS_CODES@
};

@LIBRARY@
