// Stands in for torch's header in kernels that only load, store and convert its bfloat16.
// The name and the layout are torch's, so a binding that is compiled against torch links to these kernels.
#pragma once

#include <cuda_bf16.h>

#include <wheelfarm/numbers.h>

namespace c10 {

struct alignas(2) BFloat16 {
  unsigned short x;

  BFloat16() = default;
  WHEELFARM_INLINE BFloat16(float value) : BFloat16(__float2bfloat16(value)) {}
  WHEELFARM_INLINE BFloat16(const __nv_bfloat16& value) : x(__nv_bfloat16_raw(value).x) {}
  WHEELFARM_INLINE operator __nv_bfloat16() const { return __nv_bfloat16_raw{x}; }
  WHEELFARM_INLINE operator float() const { return __bfloat162float(__nv_bfloat16_raw{x}); }
};

WHEELFARM_ARITHMETIC(BFloat16)

}  // namespace c10
