// Stands in for torch's header in kernels that only add, subtract, multiply and conjugate complex numbers.
#pragma once

#include <wheelfarm/numbers.h>

namespace c10 {

template <typename Real>
struct alignas(2 * sizeof(Real)) complex {
  using value_type = Real;

  Real real_ = 0;
  Real imag_ = 0;

  complex() = default;
  WHEELFARM_INLINE constexpr complex(Real real, Real imaginary = 0) : real_(real), imag_(imaginary) {}
  WHEELFARM_INLINE constexpr Real real() const { return real_; }
  WHEELFARM_INLINE constexpr Real imag() const { return imag_; }

  friend WHEELFARM_INLINE complex operator+(complex a, complex b) { return {a.real_ + b.real_, a.imag_ + b.imag_}; }
  friend WHEELFARM_INLINE complex operator-(complex a, complex b) { return {a.real_ - b.real_, a.imag_ - b.imag_}; }
  friend WHEELFARM_INLINE complex operator*(complex a, complex b) {
    return {a.real_ * b.real_ - a.imag_ * b.imag_, a.real_ * b.imag_ + a.imag_ * b.real_};
  }

  // As a complex number, a real one would cost further operations on its zero.
  friend WHEELFARM_INLINE complex operator+(complex a, Real b) { return {a.real_ + b, a.imag_}; }
  friend WHEELFARM_INLINE complex operator+(Real a, complex b) { return {a + b.real_, b.imag_}; }
  friend WHEELFARM_INLINE complex operator-(complex a, Real b) { return {a.real_ - b, a.imag_}; }
  friend WHEELFARM_INLINE complex operator-(Real a, complex b) { return {a - b.real_, -b.imag_}; }
  friend WHEELFARM_INLINE complex operator*(complex a, Real b) { return {a.real_ * b, a.imag_ * b}; }
  friend WHEELFARM_INLINE complex operator*(Real a, complex b) { return {b.real_ * a, b.imag_ * a}; }

  template <typename Other>
  WHEELFARM_INLINE complex& operator+=(Other other) { return *this = *this + other; }
  template <typename Other>
  WHEELFARM_INLINE complex& operator-=(Other other) { return *this = *this - other; }
  template <typename Other>
  WHEELFARM_INLINE complex& operator*=(Other other) { return *this = *this * other; }
};

}  // namespace c10

namespace std {

template <typename Real>
WHEELFARM_INLINE c10::complex<Real> conj(const c10::complex<Real>& value) {
  return {value.real_, -value.imag_};
}

}  // namespace std
