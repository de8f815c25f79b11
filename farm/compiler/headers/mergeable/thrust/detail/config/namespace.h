// Thrust names its inner namespace after its version and the compile's architectures. Every kernel file that
// includes torch has a constant in it, so no two of that file's objects could be merged. Here the name has
// only the version. CUB's namespace stays as it is, since CUB's host code does depend on the architectures.
#pragma once

#include_next <thrust/detail/config/namespace.h>

#if defined(THRUST_DETAIL_ABI_NS_BEGIN) && !defined(THRUST_DISABLE_ABI_NAMESPACE) && !defined(THRUST_WRAPPED_NAMESPACE)
#undef THRUST_DETAIL_ABI_NS_BEGIN
#undef THRUST_DETAIL_ABI_NS_END
#define WHEELFARM_JOIN_EXPANDED(first, second) first##second
#define WHEELFARM_JOIN(first, second) WHEELFARM_JOIN_EXPANDED(first, second)
#define THRUST_DETAIL_ABI_NS_BEGIN inline namespace WHEELFARM_JOIN(WHEELFARM_THRUST_V, THRUST_VERSION) {
#define THRUST_DETAIL_ABI_NS_END }
#endif
