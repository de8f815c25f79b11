// Stands in for torch's header in files that bind functions of tensors, but no nn::Module.
#pragma once

#include <torch/types.h>

#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>
