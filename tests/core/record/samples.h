// Records for the tests: those that Burn wrote, and small ones spelled out byte by byte.

#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/record/gzip.h"
#include "core/record/read.h"
#include "core/tensor/convert.h"
#include "tests/support/files.h"
#include "tests/support/status.h"

namespace kiln::test {

using namespace std::string_literals;  // NOLINT(google-build-using-namespace): bytes hold zeros.

// `name` is such as "v0.21/zoo_full.mpk".
inline std::filesystem::path BurnFile(std::string_view name) {
  return SourcePath("tests/data/burn") / name;
}
inline std::string BurnBytes(std::string_view name) { return ReadBytes(BurnFile(name)); }
inline Record BurnRecord(std::string_view name) { return Must(ReadRecord(BurnFile(name))); }

// The names of the records, of every version, whose file names start with `stem`.
inline std::vector<std::string> BurnNames(std::string_view stem = "") {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(BurnFile(""))) {
    const std::string name = entry.path().filename();
    if (entry.is_regular_file() && name.starts_with(stem) && name != "conv_options.json") {
      names.push_back(entry.path().parent_path().filename() / name);
    }
  }
  std::ranges::sort(names);
  EXPECT_FALSE(names.empty()) << stem;
  return names;
}

inline std::vector<double> Values(const Tensor& tensor) {
  const Tensor wide = Convert(tensor, DType::kFp64);
  return {wide.values<double>().begin(), wide.values<double>().end()};
}

inline std::vector<std::string> Paths(const Record& record) {
  std::vector<std::string> paths;
  for (const RecordTensor& entry : record.tensors()) paths.push_back(entry.path);
  return paths;
}

template <typename T>
std::string BytesOf(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

inline std::string Repeat(std::string_view text, size_t times) {
  std::string result;
  while (times-- > 0) result += text;
  return result;
}

inline std::string Zipped(std::string_view content) {
  std::string zipped;
  const auto keep = [&](std::string_view bytes) {
    zipped += bytes;
    return absl::OkStatus();
  };
  EXPECT_THAT(Gzip([&](ByteSink sink) { return sink(content); }, keep), IsOk());
  return zipped;
}

inline std::string JsonRecord(std::string_view item, std::string_view float_type = "f32") {
  return absl::StrCat(R"({"metadata":{"float":")", float_type,
                      R"(","int":"i32","format":"","version":"0.21.0","settings":""},"item":)",
                      item, "}");
}

// A record of one parameter, `w`, with these fields in its tensor.
inline std::string JsonParameter(std::string_view fields, std::string_view float_type = "f32") {
  return JsonRecord(absl::StrCat(R"({"w":{"id":"a","param":{)", fields, "}}}"), float_type);
}

inline std::string Safetensors(std::string_view header, std::string_view data) {
  return absl::StrCat(BytesOf<uint64_t>({header.size()}), header, data);
}

}  // namespace kiln::test
