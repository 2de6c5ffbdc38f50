// ---- Tensor cores ----

namespace wmma = nvcuda::wmma;

// A warp's sums, in fragments of 16 by 16. Operands of float32 are rounded to TF32.
template <class T, int Rows, int Columns>
struct TensorCoreWarp {
  static constexpr bool is_tf32 = is_same<T, float>, is_int8 = sizeof(T) == 1;
  static constexpr int rows = Rows, columns = Columns, depth = is_tf32 ? 8 : 16;
  static constexpr int down = Rows / 16, across = Columns / 16;
  using Total = Either<is_int8, uint32_t, float>;
  using Accumulator = Either<is_int8, int, float>;

  template <class Use, bool ByRows>
  using Fragment = wmma::fragment<Use, 16, 16, depth, Either<is_tf32, wmma::precision::tf32, T>,
                                  Either<ByRows, wmma::row_major, wmma::col_major>>;

  wmma::fragment<wmma::accumulator, 16, 16, depth, Accumulator> sums[down][across];

  __device__ __forceinline__ TensorCoreWarp() {
    for_fragments([&](int i, int j) { wmma::fill_fragment(sums[i][j], Accumulator(0)); });
  }

  template <class Visit>
  __device__ __forceinline__ static void for_fragments(Visit visit) {
#pragma unroll
    for (int at = 0; at < down * across; ++at) visit(at / across, at % across);
  }

  template <class Loaded, int Count, class Slab>
  __device__ __forceinline__ static void load_all(Loaded (&fragments)[Count], Slab &slab, int place, int step) {
#pragma unroll
    for (int at = 0; at < Count; ++at) {
      wmma::load_matrix_sync(fragments[at], slab.at(place + 16 * at, step), Slab::pitch);
      if constexpr (is_tf32) {
#pragma unroll
        for (float &x : fragments[at].x) x = wmma::__float_to_tf32(x);
      }
    }
  }

  template <int Steps, class Left, class Right>
  __device__ __forceinline__ void add(Left &left, Right &right, int row, int column, int first) {
#pragma unroll
    for (int done = 0; done < Steps; done += depth) {
      Fragment<wmma::matrix_a, Left::along_depth> a[down];
      Fragment<wmma::matrix_b, !Right::along_depth> b[across];
      load_all(a, left, row, first + done);
      load_all(b, right, column, first + done);
      for_fragments([&](int i, int j) { wmma::mma_sync(sums[i][j], a[i], b[j], sums[i][j]); });
    }
  }

  template <bool, int Pitch>
  __device__ __forceinline__ void share(Total (*to)[Pitch], int row, int column) {
    for_fragments([&](int i, int j) {
      auto *corner = reinterpret_cast<Accumulator *>(&to[row + 16 * i][column + 16 * j]);
      wmma::store_matrix_sync(corner, sums[i][j], Pitch, wmma::mem_row_major);
    });
  }
};
