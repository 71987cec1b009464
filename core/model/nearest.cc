#include "core/model/nearest.h"

#include <algorithm>
#include <cstddef>

namespace kiln {
namespace {

// How much of the longer is left between the start and the end that they share.
size_t Distance(std::string_view a, std::string_view b) {
  const size_t start = std::ranges::mismatch(a, b).in1 - a.begin();
  a.remove_prefix(start);
  b.remove_prefix(start);
  const size_t end = std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend()).first - a.rbegin();
  return std::max(a.size(), b.size()) - end;
}

}  // namespace

std::vector<std::string_view> Nearest(std::string_view wanted,
                                      std::vector<std::string_view> names) {
  std::ranges::stable_sort(names, {},
                           [&](std::string_view name) { return Distance(name, wanted); });
  return names;
}

}  // namespace kiln
