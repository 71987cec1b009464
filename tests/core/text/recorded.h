// What tests/oracles/make_tokenizers.py recorded.

#pragma once

#include <zlib.h>

#include <array>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "core/text/tokenizer.h"
#include "tests/support/files.h"
#include "tests/support/status.h"

namespace kiln::test {

inline const nlohmann::json& Recorded() {
  static const nlohmann::json recorded = [] {
    std::string text;
    std::array<char, 1 << 16> piece;
    gzFile file = gzopen(SourcePath("tests/data/tokenizers/cases.json.gz").c_str(), "rb");
    for (int size; (size = gzread(file, piece.data(), piece.size())) > 0;) {
      text.append(piece.data(), size);
    }
    gzclose(file);
    return nlohmann::json::parse(text);
  }();
  return recorded;
}

inline std::string FromBase64(std::string_view text) {
  std::string bytes;
  EXPECT_TRUE(absl::Base64Unescape(text, &bytes));
  return bytes;
}

// The folder of a recorded case.
class RecordedFolder : public TemporaryFolder {
 public:
  explicit RecordedFolder(const std::string& name) {
    std::vector<std::pair<std::string, std::string>> parts;
    for (const auto& [key, part] : Recorded().at("parts").items()) parts.emplace_back(key, part);
    for (const auto& [file, content] : Recorded().at("cases").at(name).at("files").items()) {
      const std::string text = absl::StrReplaceAll(content.get<std::string>(), parts);
      Write(file, file.ends_with(".model") ? FromBase64(text) : text);
    }
  }
};

inline std::unique_ptr<const Tokenizer> LoadRecorded(const std::string& name) {
  const bool lower_case = Recorded().at("cases").at(name).at("lower_case");
  return Must(Tokenizer::Load(RecordedFolder(name).path(), {.lower_case = lower_case}));
}

inline std::string Repeated(std::string_view text, size_t count) {
  std::string all;
  for (size_t i = 0; i < count; ++i) all += text;
  return all;
}

}  // namespace kiln::test
