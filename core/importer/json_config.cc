#include "core/importer/json_config.h"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>
#include <system_error>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/errors/quote.h"
#include "core/os/files.h"

namespace kiln {
namespace {

// Python writes NaN and the infinities as bare words, which JSON lacks. Each becomes the object
// that transformers writes for it, and so is a mistake wherever a number is asked for.
std::string TagNonFinite(std::string_view text) {
  std::string json;
  bool in_string = false;
  while (!text.empty()) {
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (!in_string && absl::ConsumePrefix(&text, word)) {
        absl::StrAppend(&json, R"({"__float__":")", word, R"("})");
      }
    }
    const std::string_view next = text.substr(0, in_string && text.starts_with('\\') ? 2 : 1);
    if (next == "\"") in_string = !in_string;
    json += next;
    text.remove_prefix(next.size());
  }
  return json;
}

// Before parsing, since a value takes many times the memory of its text, and Json() recurses.
absl::Status CheckJsonExtent(std::string_view text) {
  constexpr int kMaxDepth = 64;
  constexpr int kMaxValues = 250'000;
  int depth = 0;
  int values = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char next = text[i];
    if (next == '"') in_string = !in_string;
    if (in_string) {
      if (next == '\\') ++i;
      continue;
    }
    const bool opens = next == '[' || next == '{';
    if (opens) ++depth;
    if (next == ']' || next == '}') --depth;
    if (opens || next == ',') ++values;
    if (depth > kMaxDepth) {
      return absl::ResourceExhaustedError(
          absl::StrCat("it may nest at most ", kMaxDepth, " levels deep"));
    }
  }
  if (values <= kMaxValues) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("it may have at most ", kMaxValues, " values"));
}

}  // namespace

struct Config::File {
  std::string name;
  nlohmann::json root;
  absl::Status status;
  // The values of the known keys.
  absl::flat_hash_set<const nlohmann::json*> known;
};

Config::Config() : file_(std::make_shared<File>()) {}

absl::StatusOr<Config> Config::Read(const std::filesystem::path& file) {
  constexpr size_t kMaxBytes = 16 << 20;
  Config config;
  const std::string& name = config.file_->name = Printable(file.native());
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadText(file, kMaxBytes));
  ABSL_RETURN_IF_ERROR(About(name, CheckJsonExtent(text)));
  try {
    config.file_->root = nlohmann::json::parse(TagNonFinite(text));
  } catch (const nlohmann::json::exception& fault) {
    const std::string_view what = fault.what();
    return absl::InvalidArgumentError(
        absl::StrCat(name, ": ", Printable(what.substr(what.find(' ') + 1, 200))));
  }
  return config.Part(&config.file_->root);
}

absl::StatusOr<Config> Config::ReadIfThere(const std::filesystem::path& file) {
  return IsThere(file) ? Read(file) : Config();
}

absl::StatusOr<Config> Config::ReadMember(const std::filesystem::path& file, std::string_view key) {
  using Event = nlohmann::json::parse_event_t;
  Config config;
  config.file_->name = Printable(file.native());
  nlohmann::json& root = config.file_->root = nlohmann::json::object();
  // This also refuses a pipe, which opening would wait for.
  if (std::error_code error; std::filesystem::file_size(file, error) == 0 || error) {
    return error ? FileError(error.value(), file)
                 : absl::InvalidArgumentError(config.file_->name + ": it is empty");
  }
  std::ifstream stream(file, std::ios::binary);
  bool wanted = false;
  const auto keep = [&](int depth, Event event, const nlohmann::json& parsed) {
    if (depth == 1 && event == Event::key) return wanted = parsed == key;
    const bool opens = event == Event::object_start || event == Event::array_start;
    if (depth == 1 && wanted && !opens) {
      root[key] = parsed;
      stream.seekg(0, std::ios::end);
    }
    return depth == 0 || (wanted && (depth == 1 || !opens));
  };
  if (nlohmann::json::parse(stream, keep, /*allow_exceptions=*/false).is_discarded() &&
      root.empty()) {
    return absl::InvalidArgumentError(config.file_->name + ": it cannot be read as JSON");
  }
  return config.Part(&root);
}

Config Config::Detached() const {
  Config copy;
  copy.file_->name = file_->name;
  if (value_ != nullptr) copy.value_ = &(copy.file_->root = *value_);
  return overrides_ == nullptr ? copy : copy.OverriddenBy(overrides_->Detached());
}

Config Config::Part(const nlohmann::json* value) const {
  Config part = *this;
  part.overrides_ = nullptr;
  part.value_ = value != nullptr && value->is_structured() ? value : nullptr;
  return part;
}

Config Config::OverriddenBy(const Config& overrides) const {
  Config merged = *this;
  merged.overrides_ = std::make_shared<const Config>(overrides);
  return merged;
}

const Config& Config::Source(std::string_view key) const {
  return overrides_ != nullptr && overrides_->Find(key) != nullptr ? *overrides_ : *this;
}

const nlohmann::json* Config::Find(std::string_view key) const {
  const nlohmann::json* value = nullptr;
  if (value_ != nullptr && value_->contains(key)) {
    value = &value_->at(key);
    file_->known.insert(value);
  }
  const Config& source = Source(key);
  return &source == this ? value : source.Find(key);
}

void Config::Expected(std::string_view key, std::string_view what) const {
  File& file = *Source(key).file_;
  const std::string json = Json(key);
  file.status.Update(absl::InvalidArgumentError(
      absl::StrCat(file.name, ": ", key, " must be ", what, ", but is ",
                   json.empty() ? "missing" : Printable(json.substr(0, 80)))));
}

bool Config::Has(std::string_view key) const {
  const nlohmann::json* value = Find(key);
  return value != nullptr && !value->is_null();
}

bool Config::IsSet(std::string_view key) const {
  const nlohmann::json* value = Find(key);
  if (value == nullptr) return false;
  if (value->is_string()) return !value->get_ref<const std::string&>().empty();
  return !value->empty() && *value != false && *value != 0;
}

std::string_view Config::Either(std::string_view preferred, std::string_view other) const {
  Ignore({preferred, other});
  const Config& source = &Source(other) == this ? *this : *overrides_;
  return source.Find(preferred) != nullptr ? preferred : other;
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
  if (value != nullptr) Expected(key, "a finite number");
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

std::string Config::Json(std::string_view key) const {
  const nlohmann::json* value = Find(key);
  return value == nullptr ? "" : value->dump();
}

Config Config::At(std::string_view key) const {
  const nlohmann::json* value = Find(key);
  if (Has(key) && !value->is_object()) Expected(key, "an object");
  return Source(key).Part(value);
}

std::vector<Config> Config::Children() const {
  std::vector<Config> children;
  if (value_ == nullptr) return children;
  for (const nlohmann::json& child : *value_) {
    if (child.is_structured()) children.push_back(Part(&child));
  }
  return children;
}

void Config::Ignore(std::initializer_list<std::string_view> keys) const {
  for (const std::string_view key : keys) Find(key);
}

absl::Status Config::status() const {
  return file_->status.ok() && overrides_ != nullptr ? overrides_->status() : file_->status;
}

absl::Status Config::Refuse(std::string_view what) const {
  return absl::UnimplementedError(absl::StrCat(file_->name, ": Kiln does not implement ", what));
}

absl::Status Config::RefuseAny(std::initializer_list<std::string_view> keys) const {
  for (const std::string_view key : keys) {
    if (IsSet(key)) return Source(key).Refuse(absl::StrCat("the option ", key));
  }
  return absl::OkStatus();
}

absl::Status Config::RefuseUnless(std::string_view key,
                                  std::initializer_list<std::string_view> allowed) const {
  if (!Has(key)) return absl::OkStatus();
  const std::string text = Text(key);
  ABSL_RETURN_IF_ERROR(status());
  if (std::ranges::count(allowed, text) > 0) return absl::OkStatus();
  return Source(key).Refuse(absl::StrCat("the ", key, " ", Quoted(text)));
}

absl::Status Config::RefuseUnknown() const {
  ABSL_RETURN_IF_ERROR(status());
  if (overrides_ != nullptr) {
    ABSL_RETURN_IF_ERROR(overrides_->RefuseUnknown());
  }
  std::vector<std::string> unknown = Keys();
  std::erase_if(unknown, [&](const std::string& key) {
    const nlohmann::json& value = value_->at(key);
    return value.is_null() || file_->known.contains(&value);
  });
  if (unknown.empty()) return absl::OkStatus();
  return Refuse(absl::StrCat(unknown.size() == 1 ? "the key " : "the keys ",
                             ListNames({unknown.begin(), unknown.end()}),
                             "; if the model's library ignores a key, delete it from the file"));
}

}  // namespace kiln
