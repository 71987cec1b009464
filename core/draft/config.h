// The settings in a JSON file, such as config.json. Not thread-safe.

#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace kiln {

// An object or an array in the file. A key whose value is null counts as absent.
//
// Asking for a value of the wrong type gives the fallback, and the first such mistake in the file
// is kept in status(), so that a reader may take all that it needs and then check once.
class Config {
 public:
  static absl::StatusOr<Config> Read(const std::filesystem::path& file);
  // Empty if there is no such file. A link that leads nowhere is an error.
  static absl::StatusOr<Config> ReadIfThere(const std::filesystem::path& file);

  // Empty.
  Config();

  bool Has(std::string_view key) const;
  // Whether it is there, and is not false or empty.
  bool IsSet(std::string_view key) const;
  std::vector<std::string> Keys() const;

  std::string Text(std::string_view key, std::string_view fallback = "") const;
  // From 0 to 2^31. Without a fallback, it must be there.
  int64_t Count(std::string_view key, std::optional<int64_t> fallback = std::nullopt) const;
  double Number(std::string_view key, double fallback) const;
  bool Flag(std::string_view key, bool fallback = false) const;
  // A string, or an array of them.
  std::vector<std::string> Texts(std::string_view key) const;
  std::vector<double> Numbers(std::string_view key) const;

  // Empty unless the value is an object or an array.
  Config At(std::string_view key) const;
  // The objects and arrays directly in this one.
  std::vector<Config> Children() const;

  const absl::Status& status() const;
  // UNIMPLEMENTED, naming the file and `what`.
  absl::Status Refuse(std::string_view what) const;
  // Refuses the first of `keys` that is set.
  absl::Status RefuseAny(std::initializer_list<std::string_view> keys) const;

 private:
  struct File;

  const nlohmann::json* Find(std::string_view key) const;
  void Expected(std::string_view key, std::string_view what) const;
  Config Part(const nlohmann::json* value) const;

  std::shared_ptr<File> file_;
  const nlohmann::json* value_ = nullptr;
};

}  // namespace kiln
