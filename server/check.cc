#include "server/check.h"

#include <algorithm>
#include <iostream>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/engine/engine.h"
#include "core/errors/quote.h"
#include "core/repository/loader.h"
#include "server/loader_options.h"

namespace kiln {

absl::Status CheckModels(const Settings& settings) {
  Caches caches(settings.limits);
  Repository repository(caches);
  Engine engine(repository, caches, settings.limits, settings.threads);
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Loader> loader,
                        Loader::Open(settings.models, repository, caches, settings.limits,
                                     LoaderOptions(settings, engine)));
  loader->LoadAll();
  const Repository::Table models = repository.List();
  if (models.empty()) {
    return absl::NotFoundError(Printable(settings.models.native()) + " holds no models");
  }
  std::vector<std::string_view> failed;
  for (const auto& [name, versions] : models) {
    if (std::ranges::any_of(versions, [](const auto& each) { return !each.second.error.ok(); })) {
      failed.push_back(name);
    }
  }
  if (!failed.empty()) {
    return absl::FailedPreconditionError(absl::StrCat("the check failed for ", ListNames(failed)));
  }
  std::cout << models.size() << (models.size() == 1 ? " model loads\n" : " models load\n");
  return absl::OkStatus();
}

}  // namespace kiln
