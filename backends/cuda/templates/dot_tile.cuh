// ---- Products of one row or a few. Each weight is read once, so it goes straight to a register. ----

// The block's threads divide a few columns and their steps, of which there are at most `Depth`.
template <class Total, int Rows, int Columns, int Depth, int Threads, int Bytes>
struct DotTile {
  static constexpr int rows = Rows, columns = Columns, threads = Threads;
  static constexpr bool has_spare_registers = true;

  template <class Left, class Right, class Meanwhile>
  __device__ __forceinline__ static auto &multiply(const Left &left, const Right &right, Edge steps,
                                                   Meanwhile meanwhile) {
    // A piece of the right operand is `wide` columns by `deep` steps, and one of those is one.
    constexpr bool along_depth = Right::along_depth;
    constexpr int wide = along_depth ? 1 : Right::width, deep = Right::width / wide;
    constexpr int across = Columns / wide, sharers = Threads / across, round = sharers * deep;
    constexpr int needed = (Depth + round - 1) / round, batch = needed < 8 ? needed + !needed : 8;
    constexpr int slices = along_depth ? (sharers + 31) / 32 : Threads / 32;
    const int sharer = along_depth ? threadIdx.x % sharers : threadIdx.x / across;
    const int column = along_depth ? threadIdx.x / sharers : threadIdx.x % across * wide;

    typename Right::Piece pieces[batch];
    const auto fetch = [&](Index first) {
#pragma unroll
      for (int at = 0; at < batch; ++at) pieces[at] = right.read(column, first + at * round, steps.end);
    };
    const Index start = steps.first + sharer * deep;
    if (Right::home == Memory::weights) fetch(start);
    await_operands();
    if (Right::home != Memory::weights) fetch(start);
    meanwhile();

    Total sums[Rows][wide] = {};
    constexpr int run = Left::along_depth ? (Left::width < deep ? Left::width : deep) : 1;
#pragma unroll 1
    for (Index first = start; first < steps.end; first += batch * round) {
#pragma unroll
      for (int row = 0; row < Rows; ++row) {
        Pack<typename Left::Element, run> factors[batch][deep / run];
#pragma unroll
        for (int at = 0; at < batch * deep; at += run) {
          const Index step = first + at / deep * round + at % deep;
          const auto source = left.at(row, step);
          auto &factor = factors[at / deep][at % deep / run];
          for (auto &lane : factor.lanes) lane = left.fill;
          if (left.has(row) && step < steps.end && source.exists) factor = load<run>(source.address);
        }
#pragma unroll
        for (int at = 0; at < batch * Right::width; ++at) {
          const int piece = at / Right::width, lane = at % Right::width, step = lane / wide;
          const Total factor = widen(factors[piece][step / run].lanes[step % run]);
          sums[row][lane % wide] += factor * Total(widen(pieces[piece].lanes[lane]));
        }
      }
      if (needed > batch) fetch(first + batch * round);
    }

    auto &shared = in_dynamic_shared<Bytes, Sums<Total, slices, Rows, Columns>>();
    constexpr int nearest = along_depth ? 1 : across, span = along_depth && sharers < 32 ? sharers : 32;
#pragma unroll
    for (int at = 0; at < Rows * wide; ++at) {
      Total total = sums[at / wide][at % wide];
#pragma unroll
      for (int distance = nearest; distance < span; distance *= 2) {
        total += __shfl_xor_sync(0xffffffff, total, distance);
      }
      const int slice = threadIdx.x / 32 % slices;
      if (threadIdx.x % span < nearest) shared.of[slice][at / wide][column + at % wide] = total;
    }
    return shared;
  }
};
