// Capturing a stream's work as a graph, and replaying it. runtime.h has what a capture forbids.
#pragma once

#include "runtime.h"

typedef CUgraph_st *cudaGraph_t, *cudaGraphExec_t;

enum cudaStreamCaptureMode { cudaStreamCaptureModeGlobal, cudaStreamCaptureModeRelaxed = 2 };
enum cudaStreamCaptureStatus {
  cudaStreamCaptureStatusNone,
  cudaStreamCaptureStatusActive,
  cudaStreamCaptureStatusInvalidated,
};

inline cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  if (--graph->owners == 0) {
    delete graph->first;
    delete graph;
  }
  return cudaSuccess;
}

inline cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return cudaGraphDestroy(graph); }

inline cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  using namespace emulator;
  return runtime_call([&] {
    if (!stream) return cudaErrorStreamCaptureUnsupported;
    if (capturing || stream->capture) return cudaErrorIllegalState;
    if (mode == cudaStreamCaptureModeGlobal) capturing = stream;
    stream->capture = new CUgraph_st;
    return cudaSuccess;
  });
}

inline cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus *status) {
  using namespace emulator;
  return runtime_call([&] {
    if (would_join_capture(stream)) return cudaErrorStreamCaptureImplicit;
    *status = !stream || !stream->capture    ? cudaStreamCaptureStatusNone
              : stream->capture->is_spoiled  ? cudaStreamCaptureStatusInvalidated
                                             : cudaStreamCaptureStatusActive;
    return cudaSuccess;
  });
}

inline cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
  using namespace emulator;
  return runtime_call([&] {
    if (!stream || !stream->capture) return cudaErrorIllegalState;
    if (stream == capturing) capturing = nullptr;
    const cudaGraph_t captured = stream->capture;
    stream->capture = nullptr;
    *graph = captured->is_spoiled ? nullptr : captured;
    if (*graph) return cudaSuccess;
    cudaGraphDestroy(captured);
    return cudaErrorStreamCaptureInvalidated;
  });
}

inline cudaError_t cudaGraphGetNodes(cudaGraph_t graph, decltype(nullptr), size_t *count) {
  *count = 0;
  for (emulator::Captured *work = graph->first; work; work = work->next) ++*count;
  return cudaSuccess;
}

inline cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *ready, cudaGraph_t graph,
                                                 unsigned long long) {
  ++(*ready = graph)->owners;
  return cudaSuccess;
}

inline cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  using namespace emulator;
  return runtime_call([&] {
    return enqueue(stream, [=] {
      cudaError_t error = cudaSuccess;
      for (Captured *work = graph->first; work && !error; work = work->next) {
        error = (work->substitute ? work->substitute : work)->replay();
      }
      return error;
    });
  });
}
