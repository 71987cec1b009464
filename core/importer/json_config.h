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

// An object or an array in the file.
//
// Asking for a value that has the wrong type, or is null, gives the fallback. The first such
// mistake in the file is kept in status(), so that a reader may take all that it needs and then
// check once.
//
// A key becomes known when it is asked for or ignored, and RefuseUnknown() refuses the others.
class Config {
 public:
  static absl::StatusOr<Config> Read(const std::filesystem::path& file);
  // Empty if there is no such file. A link that leads nowhere is an error.
  static absl::StatusOr<Config> ReadIfThere(const std::filesystem::path& file);

  // An object with only the member `key` of the file's, if it has that. The file may have any size,
  // and is read no further than that member. What nests in the member's own members is left out.
  static absl::StatusOr<Config> ReadMember(const std::filesystem::path& file, std::string_view key);

  // Empty.
  Config();

  // A copy whose mistakes do not show in this one's status().
  Config Detached() const;

  // This object, but with the value in `overrides` for each key that `overrides` has.
  Config OverriddenBy(const Config& overrides) const;

  // Whether it is there, and is not null.
  bool Has(std::string_view key) const;
  // Whether it is there, and is not null, false, 0 or empty.
  bool IsSet(std::string_view key) const;
  // Which of a setting's two names gives its value: `preferred`, if one object has both.
  std::string_view Either(std::string_view preferred, std::string_view other) const;
  std::vector<std::string> Keys() const;

  std::string Text(std::string_view key, std::string_view fallback = "") const;
  // From 0 to 2^31. Without a fallback, it must be there.
  int64_t Count(std::string_view key, std::optional<int64_t> fallback = std::nullopt) const;
  double Number(std::string_view key, double fallback) const;
  bool Flag(std::string_view key, bool fallback = false) const;
  // A string, or an array of them.
  std::vector<std::string> Texts(std::string_view key) const;
  std::vector<double> Numbers(std::string_view key) const;
  // The value as JSON with no spaces, or nothing if the key is absent.
  std::string Json(std::string_view key) const;

  // The object at `key`. Empty if that is absent or null.
  Config At(std::string_view key) const;
  // The objects and arrays directly in this one.
  std::vector<Config> Children() const;

  // Marks as known the keys that do not affect the result.
  void Ignore(std::initializer_list<std::string_view> keys) const;

  absl::Status status() const;
  // UNIMPLEMENTED, naming the file and `what`.
  absl::Status Refuse(std::string_view what) const;
  // Refuses the first of `keys` that is set.
  absl::Status RefuseAny(std::initializer_list<std::string_view> keys) const;
  // Refuses the value, unless it is absent, null or one of `allowed`.
  absl::Status RefuseUnless(std::string_view key,
                            std::initializer_list<std::string_view> allowed) const;
  // status(), or else a refusal of the keys that are neither known nor null.
  absl::Status RefuseUnknown() const;

 private:
  struct File;

  // The overrides if they have `key`, or else this.
  const Config& Source(std::string_view key) const;
  // Null if the key is absent. It becomes known.
  const nlohmann::json* Find(std::string_view key) const;
  void Expected(std::string_view key, std::string_view what) const;
  Config Part(const nlohmann::json* value) const;

  std::shared_ptr<File> file_;
  const nlohmann::json* value_ = nullptr;
  std::shared_ptr<const Config> overrides_;
};

}  // namespace kiln
