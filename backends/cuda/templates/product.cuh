// ---- Matrix products. A convolution is one whose left operand is gathered as it is loaded. ----

// A tile's rows, its columns or the steps of its sums: the first, and one that it must not reach.
struct Edge {
  Index first, end;
};

// The direction in which an operand is contiguous, and so in which neighbouring threads load it.
enum class Along { edge, depth };

// Weights may be read before `await_operands`.
enum class Memory { weights, global, shared };

template <class T>
struct Source {
  const T *address;
  bool exists;  // false in a window's padding
};

// One side of a product. `locate(place, step)` finds `Width` elements that one access can load.
template <class T, Along Direction, int Width, Memory Home, class Locate>
struct Operand {
  using Element = T;
  using Piece = Pack<T, Width>;
  static constexpr bool along_depth = Direction == Along::depth;
  static constexpr bool can_copy = Home != Memory::shared;  // asynchronously
  static constexpr int width = Width;
  static constexpr Memory home = Home;

  Edge edge;
  T fill;
  Locate locate;

  // A `place` counts from the tile's first row or column.
  __device__ __forceinline__ bool has(int place) const { return edge.first + place < edge.end; }
  __device__ __forceinline__ Source<T> at(int place, Index step) const {
    return locate(edge.first + place, step);
  }

  __device__ __forceinline__ Piece padding() const {
    Piece piece;
#pragma unroll
    for (int lane = 0; lane < Width; ++lane) piece.lanes[lane] = fill;
    return piece;
  }

  __device__ __forceinline__ Piece read(int place, Index step, Index end) const {
    if (!has(place) || step >= end) return padding();
    const Source<T> source = at(place, step);
    return source.exists ? load<Width>(source.address) : padding();
  }
};

template <class T, Along Direction, int Width, Memory Home, class Locate>
__device__ __forceinline__ auto operand(Edge edge, T fill, Locate locate) {
  return Operand<T, Direction, Width, Home, Locate>{edge, fill, locate};
}

// A tile's sums in shared memory. Each slice is from the warps that took one share of the steps.
template <class T, int Slices, int Rows, int Columns>
struct alignas(32) Sums {
  using Total = T;
  static constexpr int slices = Slices, pitch = Columns + 4;
  Total of[Slices][Rows][pitch];
};

template <int Bytes, class T>
__device__ __forceinline__ T &in_dynamic_shared() {
  static_assert(sizeof(T) <= Bytes, "The launch gives a block too little shared memory.");
  return *reinterpret_cast<T *>(dynamic_shared);
}

template <class Total, int Width>
__device__ __forceinline__ Pack<Total, Width> operator+(Pack<Total, Width> a, Pack<Total, Width> b) {
#pragma unroll
  for (int lane = 0; lane < Width; ++lane) a.lanes[lane] += b.lanes[lane];
  return a;
}

// The blocks that share a tile each take one part of its steps.
template <int Parts>
struct Split {
  static constexpr int parts = Parts;
  Index part;
  void *partial;       // room for the tile's sums from every part
  unsigned *arrivals;  // how many parts are there; zero before and after
};

// The last block to arrive adds the parts, always in one order. Only it gets true, and the totals.
template <class Tile, int Width, int Parts, class Shared, class Own, class Exists>
__device__ __forceinline__ bool join_parts(Split<Parts> split, Shared &sums, Own own, Exists exists) {
  constexpr int size = Tile::rows * Tile::columns, round = Tile::threads * Width;
  auto *partial = static_cast<typename Shared::Total *>(split.partial);
#pragma unroll 4
  for (unsigned at = threadIdx.x * Width; at < size; at += round) {
    if (exists(at)) store(&partial[split.part * size + at], own(at));
  }
  __syncthreads();
  bool is_last = false;
  if (threadIdx.x == 0) {
    __threadfence();
    is_last = atomicInc(split.arrivals, Parts - 1) == Parts - 1;
    if (is_last) __threadfence();
  }
  if (!__syncthreads_or(is_last)) return false;

  // Several packs at once, so that their loads wait together.
  constexpr int count = (size + round - 1) / round, most = Parts > 8 ? 1 : Parts > 4 ? 2 : 4;
  constexpr int batch = count < most ? count : most;
#pragma unroll 1
  for (unsigned first = threadIdx.x * Width; first < size; first += batch * round) {
    Pack<typename Shared::Total, Width> totals[batch] = {};
#pragma unroll 16
    for (int part = 0; part < Parts; ++part) {
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const unsigned at = first + i * round;
        totals[i] = totals[i] + load<Width>(&partial[part * size + (exists(at) ? at : 0)]);
      }
    }
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const unsigned at = first + i * round;
      if (exists(at)) store(&sums.of[0][at / Tile::columns][at % Tile::columns], totals[i]);
    }
  }
  return true;
}

// The block computes one tile. `hold(row, column)` loads what the epilogue needs for `Width`
// neighbouring sums, and `finish(row, column, sums, held)` stores their results.
template <class Tile, int Width, class Left, class Right, int Parts, class Hold, class Finish>
__device__ __forceinline__ void multiply_tile(const Left &left, const Right &right, Edge steps,
                                              Split<Parts> split, Hold hold, Finish finish) {
  constexpr int size = Tile::rows * Tile::columns, round = Tile::threads * Width;
  const auto row = [&](unsigned at) { return left.edge.first + int(at / Tile::columns); };
  const auto column = [&](unsigned at) { return right.edge.first + int(at % Tile::columns); };
  const auto exists = [&](unsigned at) {
    return at < size && left.has(at / Tile::columns) && right.has(at % Tile::columns);
  };

  // A batch of the epilogue's loads wait together, and the first under the product if they fit.
  using Held = decltype(hold(0, 0));
  constexpr int count = (size + round - 1) / round, most = sizeof(Held) > 32 ? 1 : 4;
  constexpr int batch = count < most ? count : most;
  Held held[batch];
  const auto hold_batch = [&](unsigned first) {
#pragma unroll
    for (unsigned i = 0, at = first; i < batch; ++i, at += round) {
      if (exists(at)) held[i] = hold(row(at), column(at));
    }
  };
  const unsigned start = threadIdx.x * Width;
  auto &sums = Tile::multiply(left, right, steps, [&] {
    if (Tile::has_spare_registers) hold_batch(start);
  });
  if (!Tile::has_spare_registers) hold_batch(start);
  __syncthreads();

  const auto slice = [&](int number, unsigned at) {
    return load<Width>(&sums.of[number][at / Tile::columns][at % Tile::columns]);
  };
  const auto own = [&](unsigned at) {
    auto total = slice(0, at);
#pragma unroll
    for (int other = 1; other < int(sizeof sums.of / sizeof sums.of[0]); ++other) {
      total = total + slice(other, at);
    }
    return total;
  };
  if constexpr (Parts > 1) {
    if (!join_parts<Tile, Width>(split, sums, own, exists)) return;
  }
#pragma unroll 1
  for (unsigned first = start; first < size; first += batch * round) {
#pragma unroll
    for (unsigned i = 0, at = first; i < batch; ++i, at += round) {
      if (exists(at)) finish(row(at), column(at), Parts > 1 ? slice(0, at) : own(at), held[i]);
    }
    if (count > batch) hold_batch(first + batch * round);
  }
}
