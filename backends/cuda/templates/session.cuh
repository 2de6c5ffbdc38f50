// ---- Calls with host memory ----

// Makes a device the thread's own for a scope.
struct OnDevice {
  int previous, status;

  explicit OnDevice(int device) : status(status_of(cudaGetDevice(&previous))) {
    if (!status) status = status_of(cudaSetDevice(device));
  }
  ~OnDevice() {
    if (!status) cudaSetDevice(previous);
  }
};

// A tensor's part in a call. The size of a data-dependent output is known only afterwards.
enum Role : unsigned { none = 0, input = 1, state = 2, output = 4, measured_size = 8, measured_output = 16 };

// One pass over an entry's tensors, which copies those of some roles at their actual size.
struct Copies {
  unsigned roles;
  const uint8_t *sizes;  // a mutable region on the host
  uint8_t *to;
  const uint8_t *from;
  cudaStream_t stream;  // null if both regions are the host's
  int status = SUCCESS, count = 0;

  // The device refuses a size that is out of range. Until then it must do no harm.
  int64_t dimension(size_t offset, int64_t low, int64_t high) const {
    int64_t size;
    memcpy(&size, sizes + offset, sizeof size);
    return greatest(low, least(size, high));
  }

  void add(Role role, size_t offset, int64_t wanted, int64_t most) {
    const int64_t bytes = least(wanted, most);
    if (status || !(role & roles) || bytes <= 0) return;
    ++count;
    if (!stream) memcpy(to + offset, from + offset, bytes);
    else status = status_of(cudaMemcpyAsync(to + offset, from + offset, bytes, cudaMemcpyDefault, stream));
  }
};

// The three regions on one device, a stream, and pinned memory through which tensors pass.
struct Session {
  int device;
  cudaStream_t stream;
  uint8_t *constants, *tensors, *arena, *pinned;
  Outcome *outcome;
  cudaGraphExec_t graphs[entry_count];
  bool keeps_state;

  int acquire(const uint8_t *weights, int chosen_device) {
    const OnDevice chosen(device = chosen_device);
    int status = chosen.status;
    if (!status) status = status_of(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    if (!status) status = status_of(cudaMalloc(&constants, constant_bytes));
    if (!status) status = status_of(cudaMalloc(&tensors, mutable_bytes));
    if (!status) status = status_of(cudaMalloc(&arena, arena_bytes));
    if (!status) status = status_of(cudaMallocHost(&pinned, mutable_bytes));
    if (!status) status = status_of(cudaMallocHost(&outcome, sizeof *outcome));
    // Sizes are copied back even after an error, and should not show what the memory held before.
    if (!status) status = status_of(cudaMemsetAsync(tensors, 0, mutable_bytes, stream));
    return status ? status : copy_and_wait(constants, weights, {0, constant_bytes});
  }

  void release() {
    if (!stream) return;
    const OnDevice chosen(device);
    for (cudaGraphExec_t graph : graphs) {
      if (graph) cudaGraphExecDestroy(graph);
    }
    cudaFreeHost(outcome);
    cudaFreeHost(pinned);
    cudaFree(arena);
    cudaFree(tensors);
    cudaFree(constants);
    cudaStreamDestroy(stream);
  }

  int run(const Entry &entry, uint8_t *host) {
    const OnDevice chosen(device);
    int status = chosen.status;
    // It gives the number of tensors that it copied.
    const auto copy = [&](unsigned roles, uint8_t *to, const uint8_t *from, cudaStream_t on) {
      Copies copies = {roles, host, to, from, on};
      entry.list_copies(copies);
      if (!status) status = copies.status;
      return copies.count;
    };
    const unsigned travelling = keeps_state ? Role::none : Role::state;
    if (status) return status;
    copy(Role::input | travelling, pinned, host, nullptr);
    copy(Role::input | travelling, tensors, pinned, stream);
    if (!status) status = launch(entry);
    copy(Role::output | Role::measured_size | travelling, pinned, tensors, stream);
    // Even after an error, as the pinned memory is in use until then.
    const int ran = await_outcome(outcome, outcome_in(arena), stream);
    if (!status) status = ran;
    // A size that came out too large is left in its slot.
    if (!status || status == BAD_DIMENSION) copy(Role::measured_size, host, pinned, nullptr);
    if (!status && copy(Role::measured_output, pinned, tensors, stream) && !status) {
      status = status_of(cudaStreamSynchronize(stream));
    }
    if (!status) copy(Role::output | Role::measured_output | travelling, host, pinned, nullptr);
    return status;
  }

  // As one graph, which the first call captures, unless the entry must wait on its way.
  int launch(const Entry &entry) {
    if (entry.waits) return entry.launch(constants, tensors, arena, stream);
    cudaGraphExec_t &ready = graphs[entry.number];
    if (!ready) {
      cudaGraph_t graph = nullptr;
      int status = status_of(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
      if (status) return status;
      status = entry.launch(constants, tensors, arena, stream);
      const cudaError_t ended = cudaStreamEndCapture(stream, &graph);
      if (!status) status = status_of(ended);
      if (!status) status = status_of(cudaGraphInstantiateWithFlags(&ready, graph, 0));
      if (graph) cudaGraphDestroy(graph);
      if (status) return status;
    }
    return status_of(cudaGraphLaunch(ready, stream));
  }

  int send_state(const uint8_t *host) {
    const int status = copy_states(tensors, host);
    keeps_state |= status == SUCCESS;
    return status;
  }

  int fetch_state(uint8_t *host) const { return keeps_state ? copy_states(host, tensors) : SUCCESS; }

  int copy_states(uint8_t *to, const uint8_t *from) const {
    const OnDevice chosen(device);
    int status = chosen.status;
    for (Range range : states) {
      if (!status && range.bytes) status = copy_and_wait(to, from, range);
    }
    return status;
  }

  int copy_and_wait(uint8_t *to, const uint8_t *from, Range range) const {
    const int status = status_of(
        cudaMemcpyAsync(to + range.offset, from + range.offset, range.bytes, cudaMemcpyDefault, stream));
    return status ? status : status_of(cudaStreamSynchronize(stream));
  }
};
