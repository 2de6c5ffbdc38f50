// A stand-in for CUDA's tensor-core fragments. CUDA does not say which lane holds which element,
// so here they are scattered, and code that assumes a layout gets wrong numbers.
#pragma once

#include <type_traits>

#include "cuda_bf16.h"
#include "cuda_fp16.h"

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };
namespace precision { struct tf32; }

template <class Use, int M, int N, int K, class Element, class Layout = void>
struct fragment {
  static constexpr bool is_tf32 = std::is_same_v<Element, precision::tf32>;
  static_assert(M == 16 && N == 16 && (std::is_same_v<Use, accumulator> || K == (is_tf32 ? 8 : 16)),
                "The emulated shapes are 16x16x16, and 16x16x8 for tf32.");

  using storage_element_type = std::conditional_t<is_tf32, float, Element>;
  static constexpr int rows = std::is_same_v<Use, matrix_b> ? K : M;
  static constexpr int columns = std::is_same_v<Use, matrix_a> ? K : N;
  static constexpr int num_elements = rows * columns / warpSize;

  storage_element_type x[num_elements];
};

}  // namespace nvcuda::wmma

namespace emulator {

// Calls visit(index in x, row, column) for each element that a lane holds.
template <class Fragment, class Visit>
void for_elements(unsigned lane, Visit visit) {
  for (int index = 0; index < Fragment::num_elements; ++index) {
    const int place = (index * warpSize + lane) * 37 % (Fragment::rows * Fragment::columns);
    visit(index, place / Fragment::columns, place % Fragment::columns);
  }
}

template <class T>
const T &offer_from_whole_warp(unsigned lane, int line) {
  const T *offer = offer_of<T>(lane);
  if (!offer) fault("line %d: a tensor-core operation needs all 32 lanes", line);
  return *offer;
}

// A matrix in memory.
template <class T>
struct Tile {
  T *start;
  size_t stride;
  bool by_rows;

  T &at(int row, int column) const {
    return start[by_rows ? row * stride + column : column * stride + row];
  }

  void check(int line) const {
    if (reinterpret_cast<uintptr_t>(start) % 32 || stride * sizeof(T) % 16) {
      fault("line %d: a fragment needs an address aligned to 32 bytes, and a stride to 16", line);
    }
    meet_warp(whole_warp, line, this, [&] {
      const Tile &next = offer_from_whole_warp<Tile>((running->lane + 1) % warpSize, line);
      if (next.start != start || next.stride != stride) {
        fault("line %d: the lanes of a warp name different matrices", line);
      }
    });
  }
};

template <class Fragment, class T>
void load_fragment(Fragment &fragment, Tile<const T> tile, int line) {
  static_assert(std::is_same_v<T, typename Fragment::storage_element_type>);
  // Checking comes second because it joins the warp, which would hide a missing __syncwarp.
  for_elements<Fragment>(running->lane, [&](int index, int row, int column) {
    fragment.x[index] = tile.at(row, column);
  });
  tile.check(line);
}

template <class Fragment, class Total>
void unpack(const Fragment &fragment, unsigned lane, Total (&matrix)[16][16]) {
  for_elements<Fragment>(lane, [&](int index, int row, int column) {
    Total &element = matrix[row][column] = Total(fragment.x[index]);
    if constexpr (Fragment::is_tf32) element = __uint_as_float(__float_as_uint(element) & 0xffffe000);
  });
}

}  // namespace emulator

namespace nvcuda::wmma {

// To nearest, with ties away from zero.
inline float __float_to_tf32(float x) {
  return x != x ? x : __uint_as_float((__float_as_uint(x) + 0x1000) & 0xffffe000);
}

template <class Fragment>
void fill_fragment(Fragment &fragment, const typename Fragment::storage_element_type &value) {
  for (auto &element : fragment.x) element = value;
}

template <class Use, int M, int N, int K, class Element, class Layout, class T>
void load_matrix_sync(fragment<Use, M, N, K, Element, Layout> &operand, const T *from,
                      unsigned stride, int line = __builtin_LINE()) {
  static_assert(!std::is_void_v<Layout>, "Loading an accumulator needs a layout.");
  emulator::load_fragment<fragment<Use, M, N, K, Element, Layout>, T>(
      operand, {from, stride, std::is_same_v<Layout, row_major>}, line);
}

template <int M, int N, int K>
void load_matrix_sync(fragment<accumulator, M, N, K, float> &sums, const float *from,
                      unsigned stride, layout_t layout, int line = __builtin_LINE()) {
  emulator::load_fragment(sums, emulator::Tile<const float>{from, stride, layout == mem_row_major}, line);
}

template <int M, int N, int K, class Total>
void store_matrix_sync(Total *to, const fragment<accumulator, M, N, K, Total> &sums,
                       unsigned stride, layout_t layout, int line = __builtin_LINE()) {
  const emulator::Tile<Total> tile{to, stride, layout == mem_row_major};
  tile.check(line);
  emulator::for_elements<fragment<accumulator, M, N, K, Total>>(
      emulator::running->lane,
      [&](int index, int row, int column) { tile.at(row, column) = sums.x[index]; });
}

template <int M, int N, int K, class Element, class LayoutA, class LayoutB, class Total>
void mma_sync(fragment<accumulator, M, N, K, Total> &result,
              const fragment<matrix_a, M, N, K, Element, LayoutA> &a,
              const fragment<matrix_b, M, N, K, Element, LayoutB> &b,
              const fragment<accumulator, M, N, K, Total> &addend, int line = __builtin_LINE()) {
  using namespace emulator;
  struct Operands { decltype(&result) d; decltype(&a) left; decltype(&b) right; decltype(&addend) c; };
  const Operands own{&result, &a, &b, &addend};
  meet_warp(whole_warp, line, &own, [&] {
    offer_from_whole_warp<Operands>(0, line);
    if (running->lane != 0) return;  // One lane multiplies for all.
    std::conditional_t<std::is_same_v<Total, int>, unsigned, float> left[16][16], right[16][16], sums[16][16];
    for (unsigned lane = 0; lane < warpSize; ++lane) {
      const Operands &operands = offer_from_whole_warp<Operands>(lane, line);
      unpack(*operands.left, lane, left);
      unpack(*operands.right, lane, right);
      unpack(*operands.c, lane, sums);
    }
    for (int row = 0; row < M; ++row) {
      for (int step = 0; step < K; ++step) {
        for (int column = 0; column < N; ++column) sums[row][column] += left[row][step] * right[step][column];
      }
    }
    for (unsigned lane = 0; lane < warpSize; ++lane) {
      for_elements<fragment<accumulator, M, N, K, Total>>(lane, [&](int index, int row, int column) {
        offer_of<Operands>(lane)->d->x[index] = sums[row][column];
      });
    }
  });
}

}  // namespace nvcuda::wmma
