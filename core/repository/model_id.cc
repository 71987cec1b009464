#include "core/repository/model_id.h"

#include <algorithm>
#include <cerrno>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/status/status_macros.h"
#include "core/errors/invalid.h"
#include "core/errors/quote.h"
#include "core/os/files.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

bool IsFolder(std::string_view path) {
  std::error_code absent;
  return fs::is_directory(path, absent);
}

// Fails if `id`, which is not a folder, was plainly meant as a path.
absl::Status CheckNotAPath(std::string_view id) {
  if (const std::string_view before = id.substr(0, id.find('@')); IsFolder(before)) {
    return Invalid(Quoted(before), " is a folder, so it has no revisions");
  }
  std::error_code error;
  if (fs::is_regular_file(id, error)) {
    return Invalid(Quoted(id), " is a file; give its folder, or serve a record with --models");
  }
  if (id.find_first_of("/.~") != 0) return absl::OkStatus();
  return FileError(error ? error.value() : ENOENT, id);
}

absl::StatusOr<ModelId> ParseModelId(std::string_view text) {
  std::optional<std::string> name;
  if (const size_t mark = text.find_first_of("=/@");
      mark != std::string::npos && text[mark] == '=' && !IsFolder(text)) {
    name = text.substr(0, mark);
    text.remove_prefix(mark + 1);
  }
  std::optional<hub::Id> hub;
  fs::path folder;
  if (IsFolder(text)) {
    folder = text;
  } else {
    ABSL_RETURN_IF_ERROR(CheckNotAPath(text));
    ABSL_ASSIGN_OR_RETURN(hub, hub::Id::Parse(text));
  }
  // A folder is named as the user gave it, without resolving links.
  std::error_code error;
  const fs::path path = hub ? fs::path(hub->model) : fs::absolute(folder, error);
  ABSL_ASSIGN_OR_RETURN(
      ModelName parsed,
      ModelName::Parse(name.value_or((path / "").lexically_normal().parent_path().filename())));
  return ModelId{std::move(parsed), std::string(text), std::move(hub), std::move(folder)};
}

}  // namespace

absl::StatusOr<std::vector<ModelId>> ParseModelIds(std::span<const std::string> texts) {
  std::vector<ModelId> ids;
  for (const std::string& text : texts) {
    ABSL_ASSIGN_OR_RETURN(ModelId id, ParseModelId(text));
    if (const auto other = std::ranges::find(ids, id.name, &ModelId::name); other != ids.end()) {
      return Invalid(Printable(other->text), " and ", Printable(id.text), " would both be named ",
                     id.name, "; name one otherwise, as NAME=", Printable(id.text));
    }
    ids.push_back(std::move(id));
  }
  return ids;
}

}  // namespace kiln
