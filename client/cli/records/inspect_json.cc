#include <nlohmann/json.hpp>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>

#include "client/cli/records/inspect.h"
#include "client/cli/records/listing.h"
#include "core/tensor/statistics.h"

namespace kiln {
namespace {

using Json = nlohmann::ordered_json;

Json OrNull(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json ScalarValue(const RecordNode& node) {
  return std::visit(
      []<typename T>(const T& value) -> Json {
        if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) return value;
        return nullptr;
      },
      node.value);
}

Json Describe(const RecordTensor& entry, bool statistics) {
  const Tensor& tensor = entry.tensor;
  Json object = {{"path", entry.path},
                 {"dtype", Name(tensor.dtype())},
                 {"shape", Json::array_t(tensor.shape().begin(), tensor.shape().end())},
                 {"bytes", tensor.bytes().size()},
                 {"id", OrNull(entry.id)}};
  if (statistics) {
    const auto [min, max, mean, not_finite] = Measure(tensor);
    object.update({{"min", min}, {"max", max}, {"mean", mean}, {"not_finite", not_finite}});
  }
  return object;
}

}  // namespace

void PrintRecordAsJson(const Record& record, bool statistics, std::ostream& out) {
  Json tensors = Json::array();
  for (const RecordTensor& entry : record.tensors()) tensors.push_back(Describe(entry, statistics));
  Json modules = Json::array();
  Json scalars = Json::array();
  for (const ListingEntry& entry : MakeListing(record)) {
    if (entry.scalar != nullptr) {
      scalars.push_back({{"path", entry.path}, {"value", ScalarValue(*entry.scalar)}});
    } else if (entry.is_module() && (entry.depth > 0 || !record.positional())) {
      modules.push_back({{"path", entry.path},
                         {"probably", OrNull(entry.kind)},
                         {"bytes", entry.bytes},
                         {"nils", entry.nils}});
    }
  }
  // Built in one go, since each insertion into an ordered object searches all of it.
  Json::object_t metadata(record.metadata().begin(), record.metadata().end());
  const std::string precision = DescribePrecision(record);
  const Json object = {{"format", Name(record.format())},
                       {"gzipped", record.encoding().gzipped},
                       {"burn_version", OrNull(record.burn_version())},
                       {"precision", precision.substr(0, precision.find(' '))},
                       {"metadata", std::move(metadata)},
                       {"modules", std::move(modules)},
                       {"tensors", std::move(tensors)},
                       {"scalars", std::move(scalars)}};
  out << object.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace) << '\n';
}

}  // namespace kiln
