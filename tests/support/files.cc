#include "tests/support/files.h"

namespace kiln::test {

std::filesystem::path SourcePath(std::string_view relative) {
  return std::filesystem::path(KILN_SOURCE_DIR) / relative;
}

}  // namespace kiln::test
