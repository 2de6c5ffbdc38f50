// ---- Reductions. Terms always meet in the same order, so a sum is the same on every run. ----

// Combines each aligned group of `Lanes` lanes in a warp, and gives all of them the result.
template <int Lanes, class T, class Combine>
__device__ inline T across_lanes(T own, Combine combine) {
#pragma unroll
  for (int distance = Lanes / 2; distance > 0; distance /= 2) {
    own = combine(own, T(__shfl_xor_sync(0xffffffff, +own, distance)));
  }
  return own;
}

// Combines the same lane of every warp in the block, and gives all of them the result.
template <int Threads, class T, class Combine>
__device__ inline T across_warps(T own, T (&partials)[Threads], Combine combine) {
  partials[threadIdx.x] = own;
  __syncthreads();
  const int lane = threadIdx.x % 32;
  T total = partials[lane];
#pragma unroll
  for (int warp = 1; warp < Threads / 32; ++warp) total = combine(total, partials[32 * warp + lane]);
  return total;
}

// Online softmax keeps a row's peak so far, and the sum of exp(x - peak).

// exp(x - peak), but 1 where both are the same infinity: a row may begin with masked terms.
__device__ inline float relative(float x, float peak) { return x == peak ? 1.0f : expf(x - peak); }

template <class Sum>
__device__ inline void add_exponential(float x, float &peak, Sum &sum) {
  const float raised = maximum(peak, x), ratio = relative(x > peak ? peak : x, raised);
  sum = x > peak ? sum * ratio + 1 : sum + ratio;
  peak = raised;
}

// A thread's sum, relative to the whole row's peak. By definition it is NaN if that is infinite.
template <class Sum>
__device__ inline Sum under_final_peak(Sum sum, float own_peak, float peak) {
  return sum * expf(own_peak - peak);
}

// The same for a row whose terms come in pieces, and are weighed before the final peak is known.
struct OnlineSoftmax {
  float peak = bit_cast<float>(0xff800000u), sum = 0;

  // Takes the peak of the `Lanes` lanes that share the row, and gives what earlier weights shrink by.
  template <int Lanes>
  __device__ float raise(float own_peak) {
    const float raised = across_lanes<Lanes>(own_peak, [](float a, float b) { return maximum(a, b); });
    const float shrink = relative(peak, raised);
    peak = raised;
    sum *= shrink;
    return shrink;
  }

  __device__ float weigh(float x) {
    const float weight = relative(x, peak);
    sum += weight;
    return weight;
  }

  template <int Lanes>
  __device__ float normaliser() const {
    return across_lanes<Lanes>(under_final_peak(sum, peak, peak), [](float a, float b) { return a + b; });
  }
};
