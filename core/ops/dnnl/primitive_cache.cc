#include "core/ops/dnnl/primitive_cache.h"

#include <omp.h>
#include <oneapi/dnnl/dnnl_debug.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/ops/dnnl/primitive.h"

namespace kiln {

PrimitiveCache::PrimitiveCache(size_t max_bytes) : cache_(max_bytes) {
  dnnl::set_primitive_cache_capacity(0);
}

std::shared_ptr<const Primitive> PrimitiveCache::Get(const Key& key,
                                                     absl::FunctionRef<Primitive()> compile) {
  if (auto found = cache_.Find(key)) return found;
  omp_set_num_threads(1);
  const auto primitive = std::make_shared<const Primitive>(compile());
  return cache_.Insert(key, primitive, primitive->bytes());
}

std::string DnnlVersion() {
  const dnnl::version_t& version = *dnnl::version();
  return absl::StrCat(version.major, ".", version.minor, ".", version.patch);
}

std::string DnnlInstructionSet() {
  return std::string(absl::StripPrefix(dnnl_cpu_isa2str(dnnl_get_effective_cpu_isa()), "cpu_isa_"));
}

}  // namespace kiln
