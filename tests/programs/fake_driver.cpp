// The part of CUDA's runtime and driver that `DeviceGuard` calls, as their manuals describe it, for
// one thread and three GPUs. It is built as libcuda.so.1.
#include <cuda_runtime_api.h>

#include <vector>

namespace {

int holders[3];  // of each GPU's primary context, which is open while it has any
bool held_by_runtime[3];
std::vector<int> contexts;  // the thread's stack

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
extern "C" {

cudaError_t cudaInitDevice(int gpu, unsigned /*device_flags*/, unsigned /*flags*/) {
  if (gpu < 0 || gpu > 2) return cudaErrorInvalidDevice;
  holders[gpu] += held_by_runtime[gpu] ? 0 : 1;
  held_by_runtime[gpu] = true;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int gpu) {
  if (const cudaError_t status = cudaInitDevice(gpu, 0, 0); status != cudaSuccess) return status;
  if (!contexts.empty()) contexts.pop_back();
  contexts.push_back(gpu);
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* gpu) {
  *gpu = contexts.empty() ? 0 : contexts.back();
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t /*status*/) { return "invalid device ordinal"; }

int cuDevicePrimaryCtxGetState(int gpu, unsigned* /*flags*/, int* active) {
  *active = holders[gpu] > 0 ? 1 : 0;
  return 0;
}

int cuDevicePrimaryCtxRetain(void** context, int gpu) {
  *context = &++holders[gpu];
  return 0;
}

int cuDevicePrimaryCtxRelease_v2(int gpu) { return --holders[gpu] < 0 ? 1 : 0; }

int cuCtxPushCurrent_v2(void* context) {
  contexts.push_back(static_cast<int>(static_cast<int*>(context) - holders));
  return 0;
}

int cuCtxPopCurrent_v2(void** /*context*/) {
  contexts.pop_back();
  return 0;
}

int fake_holders(int gpu) { return holders[gpu]; }
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
