// Stands in for torch's header in kernels that need only its checks.
// pybind11 turns std::runtime_error into the RuntimeError that torch's own checks raise.
#pragma once

#include <cuda_runtime.h>

#include <sstream>
#include <stdexcept>

namespace wheelfarm {

template <typename... Parts>
[[noreturn]] void fail(const char* otherwise, const Parts&... parts) {
  std::ostringstream message;
  (void)(message << ... << parts);
  throw std::runtime_error(sizeof...(parts) ? message.str() : otherwise);
}

inline void check(cudaError_t status, const char* file, int line) {
  if (status != cudaSuccess) {
    (void)cudaGetLastError();  // or the next launch would be blamed for this one
    fail("", "CUDA error: ", cudaGetErrorString(status), " at ", file, ":", line);
  }
}

}  // namespace wheelfarm

#define C10_CUDA_CHECK(call) ::wheelfarm::check((call), __FILE__, __LINE__)
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())
#define TORCH_CHECK(condition, ...)                                           \
  do {                                                                        \
    if (!(condition)) {                                                       \
      ::wheelfarm::fail("Expected " #condition " to be true", ##__VA_ARGS__); \
    }                                                                         \
  } while (0)
