// Stands in for torch's header in files that use tensors, but not nn, optim, data or serialize.
#pragma once

#include <torch/types.h>
