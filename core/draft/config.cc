#include "core/draft/config.h"

#include <cerrno>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "core/tensor/text.h"

namespace kiln {

struct Config::File {
  std::string name;
  nlohmann::json root;
  absl::Status status;
};

Config::Config() : file_(std::make_shared<File>()) {}

absl::StatusOr<Config> Config::Read(const std::filesystem::path& file) {
  constexpr size_t kMaxBytes = 16 << 20;
  Config config;
  const std::string& name = config.file_->name = Printable(file.native());
  // This also refuses a pipe, which opening would wait for.
  std::error_code error;
  const size_t size = std::filesystem::file_size(file, error);
  if (error) return absl::ErrnoToStatus(error.value(), name);
  if (size > kMaxBytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat(name, ": it may have at most ", kMaxBytes, " bytes"));
  }
  const std::ifstream stream(file);
  if (!stream) return absl::ErrnoToStatus(errno, name);
  std::ostringstream text;
  text << stream.rdbuf();
  try {
    // Python writes these two where JSON has no number.
    config.file_->root = nlohmann::json::parse(
        absl::StrReplaceAll(text.view(), {{": Infinity", ": null"}, {": NaN", ": null"}}));
  } catch (const nlohmann::json::exception& fault) {
    const std::string_view what = fault.what();
    return absl::InvalidArgumentError(
        absl::StrCat(name, ": ", Printable(what.substr(what.find(' ') + 1, 200))));
  }
  return config.Part(&config.file_->root);
}

absl::StatusOr<Config> Config::ReadIfThere(const std::filesystem::path& file) {
  std::error_code unreadable;
  return exists(symlink_status(file, unreadable)) ? Read(file) : Config();
}

Config Config::Part(const nlohmann::json* value) const {
  Config part = *this;
  part.value_ = value != nullptr && value->is_structured() ? value : nullptr;
  return part;
}

const nlohmann::json* Config::Find(std::string_view key) const {
  if (value_ == nullptr) return nullptr;
  const auto found = value_->find(key);
  return found == value_->end() || found->is_null() ? nullptr : &*found;
}

void Config::Expected(std::string_view key, std::string_view what) const {
  file_->status.Update(
      absl::InvalidArgumentError(absl::StrCat(file_->name, ": ", key, " must be ", what)));
}

bool Config::Has(std::string_view key) const { return Find(key) != nullptr; }

bool Config::IsSet(std::string_view key) const {
  const nlohmann::json* value = Find(key);
  if (value == nullptr) return false;
  return value->is_boolean() ? value->get<bool>() : !value->empty();
}

std::vector<std::string> Config::Keys() const {
  std::vector<std::string> keys;
  if (value_ == nullptr || !value_->is_object()) return keys;
  for (const auto& item : value_->items()) keys.push_back(item.key());
  return keys;
}

std::string Config::Text(std::string_view key, std::string_view fallback) const {
  const nlohmann::json* value = Find(key);
  if (value != nullptr && value->is_string()) return value->get<std::string>();
  if (value != nullptr) Expected(key, "a string");
  return std::string(fallback);
}

int64_t Config::Count(std::string_view key, std::optional<int64_t> fallback) const {
  const nlohmann::json* value = Find(key);
  if (value != nullptr && value->is_number_unsigned() && value->get<uint64_t>() <= 1U << 31) {
    return value->get<int64_t>();
  }
  if (value != nullptr || !fallback) Expected(key, "a whole number from 0 to 2^31");
  return fallback.value_or(0);
}

double Config::Number(std::string_view key, double fallback) const {
  const nlohmann::json* value = Find(key);
  if (value != nullptr && value->is_number()) return value->get<double>();
  if (value != nullptr) Expected(key, "a number");
  return fallback;
}

bool Config::Flag(std::string_view key, bool fallback) const {
  const nlohmann::json* value = Find(key);
  if (value != nullptr && value->is_boolean()) return value->get<bool>();
  if (value != nullptr) Expected(key, "true or false");
  return fallback;
}

std::vector<std::string> Config::Texts(std::string_view key) const {
  std::vector<std::string> texts;
  const nlohmann::json* value = Find(key);
  if (value == nullptr) return texts;
  for (const nlohmann::json& item : *value) {  // A lone value is a range of itself.
    if (item.is_string()) {
      texts.push_back(item.get<std::string>());
    } else {
      Expected(key, "a list of strings");
    }
  }
  return texts;
}

std::vector<double> Config::Numbers(std::string_view key) const {
  std::vector<double> numbers;
  const nlohmann::json* value = Find(key);
  if (value == nullptr) return numbers;
  for (const nlohmann::json& item : *value) {
    if (item.is_number()) {
      numbers.push_back(item.get<double>());
    } else {
      Expected(key, "a list of numbers");
    }
  }
  return numbers;
}

Config Config::At(std::string_view key) const { return Part(Find(key)); }

std::vector<Config> Config::Children() const {
  std::vector<Config> children;
  if (value_ == nullptr) return children;
  for (const nlohmann::json& child : *value_) {
    if (child.is_structured()) children.push_back(Part(&child));
  }
  return children;
}

const absl::Status& Config::status() const { return file_->status; }

absl::Status Config::Refuse(std::string_view what) const {
  return absl::UnimplementedError(absl::StrCat(file_->name, ": Kiln does not implement ", what));
}

absl::Status Config::RefuseAny(std::initializer_list<std::string_view> keys) const {
  for (const std::string_view key : keys) {
    if (IsSet(key)) return Refuse(absl::StrCat("the option ", key));
  }
  return absl::OkStatus();
}

}  // namespace kiln
