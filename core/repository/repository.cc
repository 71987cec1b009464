#include "core/repository/repository.h"

#include <malloc.h>

#include <algorithm>
#include <ranges>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/errors/quote.h"
#include "core/errors/suggest.h"

namespace kiln {
namespace {

absl::Status WhyNotServed(std::string_view name, const Repository::Versions& versions,
                          std::optional<int64_t> wanted) {
  const std::string model = absl::StrCat("model ", Quoted(name));
  std::vector<int64_t> serving;
  for (const auto& [version, entry] : versions) {
    if (entry.model != nullptr) serving.push_back(version);
    if (entry.loading && (version == 0 || wanted.value_or(version) == version)) {
      return absl::UnavailableError(absl::StrCat(model, " is loading"));
    }
  }
  const auto found = wanted ? versions.find(*wanted) : versions.begin();
  if (found == versions.end()) {
    return absl::NotFoundError(
        absl::StrCat(model, " has no version ", *wanted, " loaded; it serves ",
                     serving.empty() ? "none" : absl::StrJoin(serving, ", ")));
  }
  const auto& [version, entry] = *found;
  if (entry.error.ok()) return absl::NotFoundError(absl::StrCat(model, " has been unloaded"));
  return absl::FailedPreconditionError(
      absl::StrCat(model, version > 0 ? absl::StrCat(" version ", version) : "",
                   " did not load: ", entry.error.message()));
}

}  // namespace

v1::ModelSummary::State Repository::Entry::state() const {
  if (model != nullptr) return v1::ModelSummary::READY;
  if (loading) return v1::ModelSummary::LOADING;
  return error.ok() ? v1::ModelSummary::UNLOADED : v1::ModelSummary::FAILED;
}

Repository::~Repository() { table_.clear(); }  // While `disposal_` still runs.

void Repository::AddAlias(std::string alias, const ModelName& name) {
  absl::MutexLock lock(mutex_);
  aliases_[std::move(alias)].insert(name.text());
}

absl::StatusOr<std::string_view> Repository::NameOf(std::string_view text) const {
  const auto found = aliases_.find(text);
  if (found == aliases_.end() || table_.contains(text)) return text;
  const std::set<std::string>& names = found->second;
  if (names.size() == 1) return *names.begin();
  return absl::InvalidArgumentError(absl::StrCat(
      Quoted(text),
      " is the id of several models; name one: ", ListNames({names.begin(), names.end()})));
}

absl::StatusOr<ModelName> Repository::Resolve(std::string_view text) const {
  absl::ReaderMutexLock lock(mutex_);
  ABSL_ASSIGN_OR_RETURN(const std::string_view name, NameOf(text));
  return ModelName::Parse(name);
}

absl::StatusOr<ModelHandle> Repository::Find(std::string_view name,
                                             std::optional<int64_t> version) const {
  absl::ReaderMutexLock lock(mutex_);
  ABSL_ASSIGN_OR_RETURN(name, NameOf(name));
  const auto found = table_.find(name);
  if (found == table_.end()) {
    const auto keys = std::views::keys(table_);
    const std::vector<std::string_view> names(keys.begin(), keys.end());
    return absl::NotFoundError(absl::StrCat("there is no model ", Quoted(name),
                                            Suggestion(name, names), "; the models are ",
                                            ListNames(names)));
  }
  for (const auto& [number, entry] : found->second) {
    if (entry.model != nullptr && version.value_or(number) == number) return entry.model;
  }
  return WhyNotServed(name, found->second, version);
}

Repository::Table Repository::List() const {
  absl::ReaderMutexLock lock(mutex_);
  return table_;
}

Repository::Versions Repository::List(std::string_view name) const {
  absl::ReaderMutexLock lock(mutex_);
  const auto found = table_.find(NameOf(name).value_or(name));
  return found == table_.end() ? Versions() : found->second;
}

ModelHandle Repository::Adopt(std::unique_ptr<ModelVersion> model) {
  absl::MutexLock lock(memory_mutex_);
  model->serial = ++adopted_;
  ++alive_;
  bytes_.held += model->bytes();
  return {model.release(), [this](const ModelVersion* last) {
            SerialQueues::Task destroy = [this, last] { Destroy(last); };
            if (!disposal_.Submit("", destroy)) std::move(destroy)();
          }};
}

void Repository::Destroy(const ModelVersion* model) {
  const size_t bytes = model->bytes();
  caches_.modules.EraseIf([&](const auto& key) { return std::get<0>(key) == model->serial; });
  delete model;
  malloc_trim(0);
  absl::MutexLock lock(memory_mutex_);
  --alive_;
  bytes_.held -= bytes;
}

void Repository::Publish(const ModelName& name, Versions versions) {
  absl::MutexLock lock(mutex_);
  if (versions.empty()) {
    table_.erase(name.text());
  } else {
    table_[name.text()] = std::move(versions);
  }
}

bool Repository::Recount(size_t from, size_t to, size_t limit) {
  absl::MutexLock lock(memory_mutex_);
  if (to > from && bytes_.held - from + to > limit) return false;
  bytes_.held += to - from;
  return true;
}

size_t Repository::SettledBytes(size_t unpublished) const {
  size_t staying = unpublished;
  for (const auto& [name, versions] : List()) {
    for (const auto& [version, entry] : versions) staying += entry.model != nullptr;
  }
  const auto settled = [&] {
    memory_mutex_.AssertHeld();
    return alive_ <= staying;
  };
  absl::MutexLock lock(memory_mutex_);
  memory_mutex_.AwaitWithTimeout(absl::Condition(&settled), patience_);
  return bytes_.held;
}

}  // namespace kiln
