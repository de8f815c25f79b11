// Stands in for torch's header in kernels that add only floats and complex floats atomically.
#pragma once

#include <c10/util/complex.h>

__device__ __forceinline__ float gpuAtomicAdd(float* sum, float term) { return atomicAdd(sum, term); }

__device__ __forceinline__ void gpuAtomicAdd(c10::complex<float>* sum, c10::complex<float> term) {
  atomicAdd(&sum->real_, term.real_);
  atomicAdd(&sum->imag_, term.imag_);
}
