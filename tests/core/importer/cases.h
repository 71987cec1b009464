// The inputs and expected outputs that lie beside each model in tests/data/models.

#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "core/tensor/tensor.h"

namespace kiln::test {

using Arrays = std::map<std::string, Tensor>;

struct Case {
  Arrays inputs;
  // What the model's own library gave.
  Arrays expected;
};

// Reads `folder`/case.npz. A damaged file ends the test.
Case ReadCase(const std::filesystem::path& folder);

}  // namespace kiln::test
