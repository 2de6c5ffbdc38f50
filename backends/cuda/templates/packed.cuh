// ---- Weights of a few bits, which become floats as they are loaded ----

// As ops/layers/blocks.py lays them out. With `Zero` void, all blocks share one zero point.
template <int Bits, int Block, int Columns, int RecordBytes, class Scale, class Zero>
struct BlockFormat {
  static constexpr int lines = Block * Bits / 32;

  // The codes of four neighbours along the depth, a byte each. `words` are one column's.
  __device__ __forceinline__ static uint32_t codes(const uint32_t *words, unsigned four) {
    uint32_t found = 0;
#pragma unroll
    for (int bits = 8, lowest = 0; bits > 0; lowest += Bits & bits, bits /= 2) {
      if (!(Bits & bits)) continue;
      const unsigned fields = 8 / bits, line = Block * lowest / 32 + four / fields;
      const uint32_t mask = ((1u << bits) - 1) * 0x01010101;
      found |= (words[line * Columns] >> four % fields * bits & mask) << lowest;
    }
    return found;
  }

  template <class T, int Width>
  __device__ __forceinline__ static Pack<T, Width> weights(const uint8_t *packed, Index blocks,
                                                           Index column, Index step, float zero) {
    const uint8_t *record = packed + (column / Columns * blocks + step / Block) * RecordBytes;
    const unsigned own = unsigned(column) % Columns, first = unsigned(step) % Block / Width * (Width / 4);
    const auto *scales = reinterpret_cast<const Scale *>(record + 4 * lines * Columns);
    if constexpr (!is_same<Zero, void>) zero = widen(reinterpret_cast<const Zero *>(scales + Columns)[own]);
    const float scale = widen(scales[own]);
    Pack<T, Width> piece;
#pragma unroll
    for (int lane = 0; lane < Width; ++lane) {
      const uint32_t four = codes(reinterpret_cast<const uint32_t *>(record) + own, first + lane / 4);
      piece.lanes[lane] = narrow<T>((float(four >> lane % 4 * 8 & 255) - zero) * scale);
    }
    return piece;
  }
};

// It stands for an `Operand`, but its elements have no addresses.
template <class T, int Width, class Format>
struct PackedOperand {
  using Element = T;
  using Piece = Pack<T, Width>;
  static constexpr bool along_depth = true, can_copy = false;
  static constexpr int width = Width;
  static constexpr Memory home = Memory::weights;

  Edge edge;
  const uint8_t *packed;
  Index blocks;
  float zero;

  __device__ __forceinline__ bool has(int place) const { return edge.first + place < edge.end; }

  // With no branch, so that the loads of several pieces wait together.
  __device__ __forceinline__ Piece read(int place, Index step, Index end) const {
    const bool exists = has(place) && step < end;
    const Piece piece = Format::template weights<T, Width>(
        packed, blocks, exists ? edge.first + place : 0, exists ? step : 0, zero);
    return exists ? piece : Piece{};
  }
};
