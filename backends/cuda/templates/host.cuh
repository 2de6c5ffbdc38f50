thread_local cudaError_t last_cuda_error = cudaSuccess;

int status_of(cudaError_t error) {
  if (error == cudaSuccess) return SUCCESS;
  last_cuda_error = error;
  cudaGetLastError();  // It is reported here, so the application should not meet it again.
  switch (error) {
    case cudaErrorInsufficientDriver:
    case cudaErrorStubLibrary:
    case cudaErrorNoDevice:
    case cudaErrorInvalidDevice:
    case cudaErrorNoKernelImageForDevice:
      return NO_DEVICE;
    case cudaErrorMemoryAllocation:
      return OUT_OF_DEVICE_MEMORY;
    case cudaErrorStreamCaptureUnsupported:
    case cudaErrorStreamCaptureImplicit:
      return CANNOT_CAPTURE;
    default:
      return DEVICE_ERROR;
  }
}

bool is_region(const uint8_t *start) { return start && uintptr_t(start) % alignment == 0; }

Outcome *outcome_in(uint8_t *arena) { return reinterpret_cast<Outcome *>(arena + outcome_offset); }

// Waiting for a stream that is being captured would spoil the caller's graph, so ask first.
int check_may_wait(cudaStream_t stream) {
  cudaStreamCaptureStatus capture;
  const int status = status_of(cudaStreamIsCapturing(stream, &capture));
  return status ? status : capture == cudaStreamCaptureStatusNone ? SUCCESS : CANNOT_CAPTURE;
}

int await_outcome(Outcome *to, const Outcome *from, cudaStream_t stream) {
  int status = status_of(cudaMemcpyAsync(to, from, sizeof *to, cudaMemcpyDeviceToHost, stream));
  if (!status) status = status_of(cudaStreamSynchronize(stream));
  return status ? status : to->status;
}

constexpr bool alone = true;

struct Grid {
  int64_t blocks;
  unsigned threads, shared_bytes;
  bool runs_alone = false;  // whether it must overlap neither neighbour
};

// A run's work on a stream. After an error it does nothing more.
struct Queue {
  Run run;
  cudaStream_t stream;
  int status;
  int can_overlap = -1;  // whether the kernels were built with `await_operands`, once known
  bool last_ran_alone = true;

  template <class... Parameters, class... Arguments>
  Queue &launch(void (*kernel)(Run, Parameters...), Grid grid, Arguments... arguments) {
    if (!status && can_overlap < 0) {
      cudaFuncAttributes built = {};
      int driver = 0;
      status = status_of(cudaFuncGetAttributes(&built, kernel));
      cudaDriverGetVersion(&driver);
      can_overlap = built.ptxVersion >= 90 && driver >= 12030;  // Older ones cannot capture it.
    }
    if (!status && grid.shared_bytes) {
      const auto most = cudaFuncAttributeMaxDynamicSharedMemorySize;
      status = status_of(cudaFuncSetAttribute(kernel, most, grid.shared_bytes));
    }
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(least(grid.blocks, UINT32_MAX));  // CUDA refuses one that is too large.
    config.blockDim = dim3(grid.threads);
    config.dynamicSmemBytes = grid.shared_bytes;
    config.stream = stream;
    cudaLaunchAttribute overlap = {};
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
    config.attrs = &overlap;
    config.numAttrs = can_overlap > 0 && !grid.runs_alone && !last_ran_alone;
    last_ran_alone = grid.runs_alone;
    if (!status) status = status_of(cudaLaunchKernelEx(&config, kernel, run, Parameters(arguments)...));
    return *this;
  }

  // What the last kernel decided. It waits for the stream, and gives zero after an error.
  int64_t decision() {
    Outcome outcome;
    if (!status) status = await_outcome(&outcome, run.outcome, stream);
    return status ? 0 : outcome.decision;
  }
};

struct Copies;

struct Entry {
  int number;
  void (*enqueue)(Queue &queue, const uint8_t *constants, uint8_t *tensors, uint8_t *arena);
  bool waits;  // for the device, to learn which way to go
  void (*list_copies)(Copies &copies);

  int launch(const uint8_t *constants, uint8_t *tensors, uint8_t *arena, cudaStream_t stream) const {
    if (!is_region(constants) || !is_region(tensors) || !is_region(arena)) return MISALIGNED;
    Queue queue = {{outcome_in(arena), tensors}, stream, waits ? check_may_wait(stream) : SUCCESS};
    enqueue(queue, constants, tensors, arena);
    return queue.status;
  }
};

uint64_t word_of(const uint8_t *bytes, size_t index) {
  uint64_t word;
  memcpy(&word, bytes + sizeof word * index, sizeof word);
  return word;
}

bool are_our_weights(const uint8_t *weights, size_t size) {
  if (!weights || size != constant_bytes) return false;
  const uint64_t header[header_bytes / 8] = {magic, fingerprint};
  uint64_t checksum = 0;
  for (size_t index = 0; index < (size - header_bytes) / 8; ++index) {
    const uint64_t keyed = word_of(weights + header_bytes, index) + index * checksum_step;
    const uint64_t mixed = keyed * checksum_multiplier;
    checksum += mixed ^ mixed >> 32;
  }
  return memcmp(weights, header, header_bytes) == 0 && checksum == fingerprint;
}
