// ---- What every kernel knows of the run ----

struct Outcome {
  int status;  // the first error
  // Set when sizes cannot be trusted. The kernels that set it or a dimension overlap no other, so
  // all the threads of a block agree on both, and may read them before `await_operands`.
  int halted;
  int64_t decision;  // for the host: a branch's test, or a loop's length
};

struct Run {
  Outcome *outcome;
  uint8_t *tensors;

  __device__ int64_t &dimension(size_t offset) const {
    return *reinterpret_cast<int64_t *>(tensors + offset);
  }
  __device__ bool is_halted() const { return outcome->halted; }
  __device__ bool has_failed() const { return outcome->status != SUCCESS; }
  __device__ unsigned *arrivals() const { return reinterpret_cast<unsigned *>(outcome + 1); }
  __device__ void fail(Status status) const { atomicCAS(&outcome->status, SUCCESS, status); }

  // Halts the run unless it is sound so far and the sizes pass this test.
  __device__ bool require(bool holds, Status otherwise = BAD_DIMENSION) const {
    if (holds && outcome->status == SUCCESS) return true;
    fail(otherwise);
    outcome->halted = true;
    return false;
  }
};

// From sm_90 a kernel may start before the last one has ended, and read its weights meanwhile. It
// touches no other tensor until this returns, and by then the next kernel may start in its turn.
__device__ inline void await_operands() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Where kernels overlap, only weights are restricted. Even a restricted result would let the
// compiler take the other tensors for constants, and load them before the wait.
#if __CUDA_ARCH__ >= 900
#define UNALIASED
#else
#define UNALIASED __restrict__
#endif

#ifdef __CUDACC__
extern __shared__ __align__(128) uint8_t dynamic_shared[];
#endif

// The arithmetic of shapes.
__host__ __device__ inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
__host__ __device__ inline int64_t greatest(int64_t a, int64_t b) { return a < b ? b : a; }
__host__ __device__ inline int64_t floordiv(int64_t a, int64_t b) {
  return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));
}

__device__ inline Index thread_in_grid() { return Index(blockIdx.x) * blockDim.x + threadIdx.x; }

// A position on an axis, from an index in the data. A wild one fails the run, and gives -1.
__device__ inline Index checked_index(Run run, int64_t index, Index extent) {
  if (index >= -int64_t(extent) && index < extent) return Index(index < 0 ? index + extent : index);
  run.fail(BAD_INDEX);
  return -1;
}

// How many positions below `count` pass a test that all the earlier ones pass too.
template <class Test>
__device__ inline Index bisect(Index count, Test passes) {
  Index low = 0;
  for (Index high = count; low < high;) {
    const Index middle = low + (high - low) / 2;
    if (passes(middle)) low = middle + 1;
    else high = middle;
  }
  return low;
}
