// ---- The simple product: any element type, and the one that the others are checked against ----

// One thread's share of an operand's next slab, on its way from global to shared memory.
template <class Tile, int Size, class Side>
struct Slab {
  static constexpr int line = Side::along_depth ? Tile::depth : Size;
  static constexpr int elements = Size * Tile::depth, round = Tile::threads * Side::width;
  static constexpr int count = (elements + round - 1) / round;
  typename Side::Piece pieces[count];

  template <class Visit>
  __device__ __forceinline__ void for_pieces(Visit visit) {
#pragma unroll
    for (int index = 0; index < count; ++index) {
      const int at = index * round + threadIdx.x * Side::width;
      if (elements % round != 0 && at >= elements) break;
      const int major = at / line, minor = at % line;
      visit(pieces[index], Side::along_depth ? major : minor, Side::along_depth ? minor : major);
    }
  }

  __device__ __forceinline__ void fetch(const Side &side, Edge steps) {
    for_pieces([&](auto &piece, int place, int step) {
      piece = side.read(place, steps.first + step, steps.end);
    });
  }

  template <class Total, int Pitch>
  __device__ __forceinline__ void deposit(Total (*lines)[Pitch]) {
    for_pieces([&](auto &piece, int place, int step) {
#pragma unroll
      for (int lane = 0; lane < Side::width; ++lane) {
        const int down = Side::along_depth ? lane : 0;
        lines[step + down][place + lane - down] = Total(widen(piece.lanes[lane]));
      }
    });
  }
};

// Each thread keeps `ThreadRows` by four sums. While one slab is multiplied, the next is loaded.
template <class Total, int Rows, int Columns, int ThreadRows, int Bytes>
struct SimpleTile {
  static constexpr int rows = Rows, columns = Columns, depth = 16;
  static constexpr int threads = Rows / ThreadRows * Columns / 4;
  static constexpr bool has_spare_registers = false;

  // The padding spreads a column over the banks, and keeps rows aligned for wide loads.
  union Shared {
    struct {
      Total left[depth][Rows + 4], right[depth][Columns + 4];
    } slabs[2];
    Sums<Total, 1, Rows, Columns> sums;
  };

  template <class Left, class Right, class Meanwhile>
  __device__ __forceinline__ static auto &multiply(const Left &left, const Right &right, Edge steps,
                                                   Meanwhile) {
    Shared &shared = in_dynamic_shared<Bytes, Shared>();
    const int row = threadIdx.x / (Columns / 4) * ThreadRows, column = threadIdx.x % (Columns / 4) * 4;
    Pack<Total, 4> sums[ThreadRows] = {};
    Slab<SimpleTile, Rows, Left> next_left;
    Slab<SimpleTile, Columns, Right> next_right;
    await_operands();

    int slab = 0;
    for (Index first = steps.first; first < steps.end + depth; first += depth, slab ^= 1) {
      if (first < steps.end) {
        next_left.fetch(left, {first, steps.end});
        next_right.fetch(right, {first, steps.end});
      }
      if (first > steps.first) {
#pragma unroll
        for (int step = 0; step < depth; ++step) {
          const Pack<Total, 4> b = load<4>(&shared.slabs[slab ^ 1].right[step][column]);
#pragma unroll
          for (int i = 0; i < ThreadRows; ++i) {
            const Total a = shared.slabs[slab ^ 1].left[step][row + i];
#pragma unroll
            for (int j = 0; j < 4; ++j) sums[i].lanes[j] += a * b.lanes[j];
          }
        }
      }
      if (first < steps.end) {
        next_left.deposit(shared.slabs[slab].left);
        next_right.deposit(shared.slabs[slab].right);
      }
      __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < ThreadRows; ++i) store(&shared.sums.of[0][row + i][column], sums[i]);
    return shared.sums;
  }
};
