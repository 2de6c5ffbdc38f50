// ---- Scans ----

// A block's running total over a line. Each thread takes `Run` neighbouring terms at a time.
template <class T, int Threads, int Run, class Combine>
struct BlockScan {
  Combine combine;
  T nothing, total = nothing;

  // Takes in the terms from `first` to `end`, and calls `keep(at, total up to there)` for each.
  template <class Term, class Keep>
  __device__ __forceinline__ void add(Index first, Index end, Term term, Keep keep) {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    for (; first < end; first += Threads * Run) {
      const Index own = first + threadIdx.x * Run;
      T terms[Run];
#pragma unroll
      for (int at = 0; at < Run; ++at) terms[at] = own + at < end ? T(term(own + at)) : nothing;
#pragma unroll
      for (int at = 1; at < Run; ++at) terms[at] = combine(terms[at - 1], terms[at]);

      T up_to_lane = terms[Run - 1];
#pragma unroll
      for (int distance = 1; distance < 32; distance *= 2) {
        const T earlier = T(__shfl_up_sync(0xffffffff, +up_to_lane, distance));
        if (lane >= distance) up_to_lane = combine(earlier, up_to_lane);
      }
      const T before_lane = T(__shfl_up_sync(0xffffffff, +up_to_lane, 1));

      T *of_warp = reinterpret_cast<T *>(dynamic_shared);
      if (lane == 31) of_warp[warp] = up_to_lane;
      __syncthreads();
      T before = total;
#pragma unroll
      for (int other = 0; other < Threads / 32; ++other) {
        if (other == warp) before = lane ? combine(total, before_lane) : total;
        total = combine(total, of_warp[other]);
      }
      __syncthreads();
#pragma unroll
      for (int at = 0; at < Run; ++at) {
        if (own + at < end) keep(own + at, combine(before, terms[at]));
      }
    }
  }
};
