#include "server/api/routes.h"

#include <vector>

#include "absl/base/no_destructor.h"

namespace kiln {

std::span<const Route> AllRoutes() {
  static const absl::NoDestructor<std::vector<Route>> kAll([] {
    std::vector<Route> all;
    for (const std::span<const Route> routes :
         {InferenceRoutes(), TaskRoutes(), ModelsRoutes(), TrainingRoutes(), OpenInferenceRoutes(),
          HealthRoutes(), ReflectionRoutes()}) {
      all.insert(all.end(), routes.begin(), routes.end());
    }
    return all;
  }());
  return *kAll;
}

std::span<const HttpRoute> AllHttpRoutes() {
  static const absl::NoDestructor<std::vector<HttpRoute>> kAll([] {
    std::vector<HttpRoute> all;
    // A path that has no route gets the errors of the first API that has paths like it.
    for (const std::span<const HttpRoute> routes :
         {TeiRoutes(), OpenAiRoutes(), OpenInferenceRestRoutes(), CohereRoutes(),
          HuggingFaceRoutes(), OpenApiRoutes()}) {
      all.insert(all.end(), routes.begin(), routes.end());
    }
    return all;
  }());
  return *kAll;
}

}  // namespace kiln
