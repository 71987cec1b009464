#include "server/api/routes.h"

#include <vector>

#include "absl/base/no_destructor.h"

namespace kiln {

std::span<const Route> AllRoutes() {
  static const absl::NoDestructor<std::vector<Route>> kAll([] {
    std::vector<Route> all;
    for (const std::span<const Route> routes :
         {InferenceRoutes(), TextRoutes(), ModelsRoutes(), TrainingRoutes(), OpenInferenceRoutes(),
          HealthRoutes(), ReflectionRoutes()}) {
      all.insert(all.end(), routes.begin(), routes.end());
    }
    return all;
  }());
  return *kAll;
}

}  // namespace kiln
