// ---- Products whose operands reach shared memory in asynchronous stages ----

// Zeros unless the source `exists`. CUDA's function would branch on that, where one instruction does.
template <int Bytes>
__device__ __forceinline__ void copy_async(void *to, const void *from, bool exists) {
#ifdef __CUDACC__
  const unsigned address = __cvta_generic_to_shared(to), size = exists ? Bytes : 0;
  if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(size) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(from), "n"(Bytes), "r"(size) : "memory");
  }
#else
  __pipeline_memcpy_async(to, from, Bytes, exists ? 0 : Bytes);
#endif
}

// `Depth` steps of an operand in shared memory, in lines that run as they do in global memory.
template <class Side, int Size, int Depth>
struct alignas(32) Lines {
  using T = typename Side::Element;
  static constexpr bool along_depth = Side::along_depth;
  static constexpr int length = along_depth ? Depth : Size, count = along_depth ? Size : Depth;
  // Padding spreads the lines over the banks. Bytes lie in strips of 16, as a fragment must start
  // at a multiple of 32 bytes.
  static constexpr int strip = sizeof(T) == 1 ? 16 : length;
  static constexpr int pitch = sizeof(T) == 1 ? 16 : length + 16 / sizeof(T);
  static constexpr int strip_size = count * pitch + (sizeof(T) == 1 ? 32 : 0);
  T elements[length / strip * strip_size];

  __device__ __forceinline__ T *at(int place, int step) {
    const unsigned line = along_depth ? place : step, along = along_depth ? step : place;
    if (strip == length) return &elements[line * pitch + along];
    return &elements[along / strip * strip_size + line * pitch + along % strip];
  }

  template <int Threads, bool IsRagged>
  __device__ __forceinline__ void copy(const Side &side, Edge steps) {
    constexpr int per_line = length / Side::width, pieces = count * per_line;
    constexpr int bytes = sizeof(typename Side::Piece), rounds = (pieces + Threads - 1) / Threads;
    constexpr bool is_asynchronous = bytes >= 4 && Side::can_copy;
    const auto for_round = [&](int round, auto visit) {
      const unsigned piece = round * Threads + threadIdx.x;
      constexpr bool is_regular = Threads % per_line == 0;
      const int line = is_regular ? round * (Threads / per_line) + threadIdx.x / per_line : piece / per_line;
      const int along = (is_regular ? threadIdx.x : piece) % per_line * Side::width;
      const int place = along_depth ? line : along, step = along_depth ? along : line;
      if (pieces % Threads == 0 || piece < pieces) visit(place, step);
    };
    if constexpr (is_asynchronous) {
#pragma unroll
      for (int round = 0; round < rounds; ++round) {
        for_round(round, [&](int place, int step) {
          const Source<T> source = side.at(place, steps.first + step);
          const bool exists = source.exists && (!IsRagged || steps.first + step < steps.end);
          // Only bytes are padded with anything but zeros.
          if constexpr (sizeof(T) == 1) {
            if (side.fill != 0 && !exists) return store(at(place, step), side.padding());
          }
          copy_async<bytes>(at(place, step), source.address, exists && side.has(place));
        });
      }
    } else {
      // Through registers, a batch at a time so that the loads wait together.
      constexpr int batch = rounds % 8 == 0 ? 8 : rounds % 4 == 0 ? 4 : rounds % 2 == 0 ? 2 : 1;
#pragma unroll 2
      for (int first = 0; first < rounds; first += batch) {
        typename Side::Piece held[batch];
#pragma unroll
        for (int i = 0; i < batch; ++i) {
          for_round(first + i, [&](int place, int step) {
            held[i] = side.read(place, steps.first + step, steps.end);
          });
        }
#pragma unroll
        for (int i = 0; i < batch; ++i) {
          for_round(first + i, [&](int place, int step) { store(at(place, step), held[i]); });
        }
      }
    }
  }
};

// The block's warps divide the tile, each with the sums of one `Warp`, and `Slices` such sets of
// warps divide each slab's steps. With `FitsAtOnce`, the stages hold all the slabs that there are.
// With `IsRagged`, the last slab may be short.
template <class Warp, int Rows, int Columns, int Depth, int Slices, int Stages, bool FitsAtOnce,
          bool IsRagged, int Bytes>
struct PipelinedTile {
  static constexpr int rows = Rows, columns = Columns;
  static constexpr int down = Rows / Warp::rows, across = Columns / Warp::columns;
  static constexpr int threads = 32 * down * across * Slices;
  static constexpr int ahead = FitsAtOnce ? Stages : Stages - 1;
  static constexpr bool has_spare_registers = Warp::rows * Warp::columns < 32 * 64;

  template <class Left, class Right>
  union Shared {
    struct {
      Lines<Left, Rows, Depth> left;
      Lines<Right, Columns, Depth> right;
    } stages[Stages];
    Sums<typename Warp::Total, Slices, Rows, Columns> sums;
  };

  template <class Left, class Right, class Meanwhile>
  __device__ __forceinline__ static auto &multiply(const Left &left, const Right &right, Edge steps,
                                                   Meanwhile meanwhile) {
    auto &shared = in_dynamic_shared<Bytes, Shared<Left, Right>>();
    const auto copy_left = [&](int stage, Index first) {
      shared.stages[stage].left.template copy<threads, IsRagged>(left, {first, steps.end});
    };
    const auto copy_right = [&](int stage, Index first) {
      shared.stages[stage].right.template copy<threads, IsRagged>(right, {first, steps.end});
    };

    constexpr bool has_weights = Right::home == Memory::weights;
#pragma unroll 1
    for (int stage = 0; has_weights && stage < ahead; ++stage) {
      if (const Index first = steps.first + stage * Depth; first < steps.end) copy_right(stage, first);
    }
    await_operands();
#pragma unroll 1
    for (int stage = 0; stage < ahead; ++stage) {
      if (const Index first = steps.first + stage * Depth; first < steps.end) {
        copy_left(stage, first);
        if (!has_weights) copy_right(stage, first);
      }
      __pipeline_commit();
    }
    meanwhile();

    const unsigned warp = threadIdx.x / 32, slice = Slices == 1 ? 0 : warp / (down * across);
    const int row = warp / across % down * Warp::rows, column = warp % across * Warp::columns;
    Warp sums;
    int stage = 0, vacant = Stages - 1;
#pragma unroll 1
    for (Index first = steps.first; first < steps.end; first += Depth) {
      __pipeline_wait_prior(ahead - 1);
      __syncthreads();  // Every thread's share of this stage is there, and none still reads the last.
      if (!FitsAtOnce && first + ahead * Depth < steps.end) {
        copy_left(vacant, first + ahead * Depth);
        copy_right(vacant, first + ahead * Depth);
      }
      __pipeline_commit();
      auto &slab = shared.stages[stage];
      sums.template add<Depth / Slices>(slab.left, slab.right, row, column, slice * (Depth / Slices));
      vacant = stage;
      stage = stage + 1 == Stages ? 0 : stage + 1;
    }
    __syncthreads();  // The sums take the stages' place.
    sums.template share<Right::along_depth>(shared.sums.of[slice], row, column);
    return shared.sums;
  }
};

// A warp's float32 sums by fused multiply-adds. Its lanes stand four down and eight across, and
// interleave their rows, so that what they read at once lies in different banks.
template <int Rows, int Columns>
struct FmaWarp {
  using Total = float;
  static constexpr int rows = Rows, columns = Columns, down = Rows / 4, across = Columns / 8;
  float sums[down][across] = {};

  __device__ __forceinline__ static int own_row(int i) { return 4 * i + threadIdx.x % 32 / 8; }

  // In runs of four where one load reaches four columns, and otherwise interleaved.
  template <bool AlongDepth>
  __device__ __forceinline__ static int own_column(int j) {
    return AlongDepth ? 8 * j + threadIdx.x % 8 : j / 4 * 32 + threadIdx.x % 8 * 4 + j % 4;
  }

  template <class Slab>
  __device__ __forceinline__ static Pack<float, 4> four_steps(Slab &slab, int place, int step) {
    if (Slab::along_depth) return load<4>(slab.at(place, step));
    return {*slab.at(place, step), *slab.at(place, step + 1), *slab.at(place, step + 2), *slab.at(place, step + 3)};
  }

  template <int Steps, class Left, class Right>
  __device__ __forceinline__ void add(Left &left, Right &right, int row, int column, int first) {
#pragma unroll 4
    for (int done = 0; done < Steps; done += 4) {
      const int step = first + done;
      Pack<float, 4> a[down], b[across];
#pragma unroll
      for (int i = 0; i < down; ++i) a[i] = four_steps(left, row + own_row(i), step);
#pragma unroll
      for (int j = 0; j < across; ++j) {
        b[j] = Right::along_depth ? load<4>(right.at(column + own_column<true>(j), step))
                                  : load<4>(right.at(column + own_column<false>(j / 4 * 4), step + j % 4));
      }
#pragma unroll
      for (int k = 0; k < 4; ++k) {
#pragma unroll
        for (int at = 0; at < down * across; ++at) {
          const int i = at / across, j = at % across;
          sums[i][j] += a[i].lanes[k] * (Right::along_depth ? b[j].lanes[k] : b[j / 4 * 4 + k].lanes[j % 4]);
        }
      }
    }
  }

  template <bool AlongDepth, int Pitch>
  __device__ __forceinline__ void share(float (*to)[Pitch], int row, int column) {
#pragma unroll
    for (int at = 0; at < down * across; at += AlongDepth ? 1 : 4) {
      const int i = at / across, j = at % across;
      float *place = &to[row + own_row(i)][column + own_column<AlongDepth>(j)];
      if constexpr (AlongDepth) *place = sums[i][j];
      else store(place, Pack<float, 4>{sums[i][j], sums[i][j + 1], sums[i][j + 2], sums[i][j + 3]});
    }
  }
};
