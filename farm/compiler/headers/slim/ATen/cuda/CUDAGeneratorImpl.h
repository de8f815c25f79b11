// Stands in for torch's header in kernels that need only the state of its random numbers.
// The layout of that state is read from torch itself, so a torch that changes it misses the cache.
#pragma once

#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <iostream>
#include <tuple>
#include <vector>

#include <ATen/cuda/detail/PhiloxCudaStateRaw.cuh>
