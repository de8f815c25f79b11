// What the stand-ins for torch's number types share.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>

// torch defines functions of the same names. None of ours may become a symbol that the linker could mix up.
#define WHEELFARM_INLINE __host__ __device__ __forceinline__

// With a float, torch gives a float. With another 16-bit or a whole number, it rounds the result to 16 bits.
// Those are deleted here, or they would compile through the conversion to float and give other numbers.
#define WHEELFARM_OPERATOR(Type, symbol)                                          \
  __host__ __device__ void operator symbol(const Type&, const Type&) = delete;    \
  template <typename Whole, std::enable_if_t<std::is_integral_v<Whole>, int> = 0> \
  __host__ __device__ void operator symbol(const Type&, Whole) = delete;          \
  template <typename Whole, std::enable_if_t<std::is_integral_v<Whole>, int> = 0> \
  __host__ __device__ void operator symbol(Whole, const Type&) = delete;          \
  WHEELFARM_INLINE float operator symbol(const Type& left, float right) {         \
    return float(left) symbol right;                                              \
  }                                                                               \
  WHEELFARM_INLINE float operator symbol(float left, const Type& right) {         \
    return left symbol float(right);                                              \
  }

#define WHEELFARM_ARITHMETIC(Type) \
  WHEELFARM_OPERATOR(Type, +)      \
  WHEELFARM_OPERATOR(Type, -)      \
  WHEELFARM_OPERATOR(Type, *)      \
  WHEELFARM_OPERATOR(Type, /)

namespace c10 {}

namespace at {
using namespace c10;
}
