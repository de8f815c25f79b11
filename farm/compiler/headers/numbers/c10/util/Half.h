// Stands in for torch's header in kernels that only load, store and convert its 16-bit floats.
// The name and the layout are torch's, so a binding that is compiled against torch links to these kernels.
#pragma once

#include <cuda_fp16.h>

#include <wheelfarm/numbers.h>

namespace c10 {

struct alignas(2) Half {
  unsigned short x;

  Half() = default;
  WHEELFARM_INLINE Half(float value) : Half(__float2half(value)) {}
  WHEELFARM_INLINE Half(const __half& value) : x(__half_raw(value).x) {}
  WHEELFARM_INLINE operator __half() const { return __half_raw{x}; }
  WHEELFARM_INLINE operator float() const { return __half2float(__half_raw{x}); }
};

WHEELFARM_ARITHMETIC(Half)

}  // namespace c10
