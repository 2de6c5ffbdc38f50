// A stand-in for the driver's library, on the emulated runtime. A module's image is the path of a
// shared library, which shares the emulation's variables with this one.
#include <dlfcn.h>

#include <string>

#include "cuda_runtime.h"

using namespace emulator;
using Function = Captured *(Shape, void **arguments);

struct LaunchConfig {
  dim3 grid, block;
  unsigned shared_bytes;
  cudaStream_t stream;
  void *attributes;
  unsigned attribute_count;
};

struct NodeParameters {
  Function *function;
  dim3 grid, block;
  unsigned shared_bytes;
  void **arguments, **extra;
};

// The devices that were current before each push. Without a push, the driver has no context.
static thread_local int pushed[16], depth;
static long calls[3];
enum Counted { graph_launches, waits, copied_bytes };

static cudaStream_t own(cudaStream_t stream) { return uintptr_t(stream) == 1 ? nullptr : stream; }

#define IN_CONTEXT(call) (depth ? int(call) : 201)

extern "C" {

// For tests.
long emulated_count(int what) { return calls[what]; }

int cuInit(unsigned) { return machine_status(); }
int cuDriverGetVersion(int *version) { return cudaDriverGetVersion(version); }
int cuGetErrorString(cudaError_t error, const char **words) { return *words = cudaGetErrorString(error), 0; }
int cuDeviceGet(int *device, int ordinal) { return (*device = ordinal) < device_count() ? 0 : cudaErrorInvalidDevice; }
int cuDeviceGetName(char *name, int size, int) { return snprintf(name, size, "Emulated GPU"), 0; }

int cuDeviceGetAttribute(int *value, int attribute, int) {
  const int known[][2] = {{16, int(setting("EMULATED_CUDA_MULTIPROCESSORS", 108))}, {75, 8}, {76, 0}, {81, 164 << 10}};
  for (const auto &[number, answer] : known) {
    if (number == attribute) return *value = answer, 0;
  }
  return cudaErrorInvalidValue;
}

int cuDevicePrimaryCtxRetain(intptr_t *context, int device) { return *context = device + 1, 0; }

int cuCtxPushCurrent_v2(intptr_t context) {
  pushed[depth++] = current_device;
  return current_device = context - 1, 0;
}

int cuCtxPopCurrent_v2(void **) { return current_device = pushed[--depth], 0; }

int cuModuleLoadData(void **module, const char *path) {
  return IN_CONTEXT((*module = dlopen(path, RTLD_NOW)) ? cudaSuccess : cudaErrorNoKernelImageForDevice);
}

int cuModuleUnload(void *) { return IN_CONTEXT(0); }

int cuModuleGetFunction(void **function, void *module, const char *name) {
  return IN_CONTEXT((*function = dlsym(module, ("emulated_" + std::string(name)).c_str())) ? 0 : 500);
}

int cuFuncSetAttribute(void *function, int, int bytes) {
  return IN_CONTEXT(runtime_call([&] { return allow_shared(function, bytes); }));
}

int cuLaunchKernelEx(const LaunchConfig *config, Function *function, void **arguments, void **) {
  if (config->attribute_count) return cudaErrorInvalidValue;
  const Shape shape = {config->grid, config->block, config->shared_bytes};
  const auto bound = [&] { return function(shape, arguments); };
  return IN_CONTEXT(runtime_call([&] { return launch((void *)function, shape, own(config->stream), bound); }));
}

int cuMemAlloc_v2(void **pointer, size_t bytes) { return IN_CONTEXT(cudaMalloc(pointer, bytes)); }
int cuMemFree_v2(void *pointer) { return IN_CONTEXT(cudaFree(pointer)); }
int cuMemAllocHost_v2(void **pointer, size_t bytes) { return IN_CONTEXT(cudaMallocHost(pointer, bytes)); }
int cuMemFreeHost(void *pointer) { return IN_CONTEXT(cudaFreeHost(pointer)); }

int cuMemcpyAsync(void *to, const void *from, size_t bytes, cudaStream_t stream) {
  calls[copied_bytes] += bytes;
  return IN_CONTEXT(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, own(stream)));
}

int cuMemsetD8Async(void *to, unsigned char byte, size_t bytes, cudaStream_t stream) {
  return IN_CONTEXT(cudaMemsetAsync(to, byte, bytes, own(stream)));
}

int cuStreamCreate(cudaStream_t *stream, unsigned flags) { return IN_CONTEXT(cudaStreamCreateWithFlags(stream, flags)); }
int cuStreamDestroy_v2(cudaStream_t stream) { return IN_CONTEXT(cudaStreamDestroy(stream)); }
int cuStreamSynchronize(cudaStream_t stream) { return ++calls[waits], IN_CONTEXT(cudaStreamSynchronize(own(stream))); }

int cuStreamBeginCapture_v2(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return IN_CONTEXT(cudaStreamBeginCapture(own(stream), mode));
}

int cuStreamGetCaptureInfo_v2(cudaStream_t stream, int *, void *, void *, Captured ***nodes, size_t *count) {
  *nodes = &stream->capture->last;
  return *count = 1, 0;
}

int cuStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) { return IN_CONTEXT(cudaStreamEndCapture(stream, graph)); }

int cuGraphInstantiateWithFlags(cudaGraphExec_t *ready, cudaGraph_t graph, unsigned long long flags) {
  return IN_CONTEXT(cudaGraphInstantiateWithFlags(ready, graph, flags));
}

int cuGraphExecKernelNodeSetParams(cudaGraphExec_t, Captured *node, const NodeParameters *given) {
  delete node->substitute;
  node->substitute = given->function({given->grid, given->block, given->shared_bytes}, given->arguments);
  return IN_CONTEXT(0);
}

int cuGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  return ++calls[graph_launches], IN_CONTEXT(cudaGraphLaunch(graph, own(stream)));
}

int cuGraphExecDestroy(cudaGraphExec_t graph) { return cudaGraphExecDestroy(graph); }
int cuGraphDestroy(cudaGraph_t graph) { return cudaGraphDestroy(graph); }
int cuEventCreate(cudaEvent_t *event, unsigned) { return IN_CONTEXT(cudaEventCreate(event)); }
int cuEventDestroy_v2(cudaEvent_t event) { return cudaEventDestroy(event); }
int cuEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) { return IN_CONTEXT(cudaEventRecord(event, own(stream))); }
int cuEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) { return cudaEventElapsedTime(milliseconds, start, end); }
}
