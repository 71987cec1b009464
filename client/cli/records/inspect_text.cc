#include <algorithm>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/records/inspect.h"
#include "client/cli/records/listing.h"
#include "client/cli/terminal/print.h"
#include "core/errors/quote.h"
#include "core/tensor/statistics.h"

namespace kiln {
namespace {

std::string FormatScalar(const RecordNode& node) {
  return std::visit(
      []<typename T>(const T& value) -> std::string {
        if constexpr (std::is_same_v<T, std::string>) return Quoted(value);
        if constexpr (std::is_arithmetic_v<T>) return absl::StrFormat("%v", value);
        return "";
      },
      node.value);
}

std::vector<Row> Summary(const Record& record) {
  size_t elements = 0;
  size_t bytes = 0;
  for (const RecordTensor& entry : record.tensors()) {
    elements += entry.tensor.elements();
    bytes += entry.tensor.bytes().size();
  }
  const std::string version = record.burn_version();
  std::vector<Row> rows = {
      {"format", absl::StrCat(Name(record.format()), record.encoding().gzipped ? ", gzipped" : "")},
      {"Burn version", version.empty() ? "not stated" : Printable(version)},
      {"precision", DescribePrecision(record)},
      {"tensors", absl::StrCat(record.tensors().size(), " (", elements, " elements, ",
                               FormatBytes(bytes), ")")}};
  const char* label = "metadata";
  for (const auto& [key, text] : record.metadata()) {
    rows.push_back({label, absl::StrCat(Printable(key), ": ", Printable(text))});
    label = "";
  }
  return rows;
}

// Modules show their whole paths, since those are what --weights and manifests take.
Row TreeRow(const ListingEntry& entry, bool statistics) {
  const std::string indent(2 * entry.depth, ' ');
  if (entry.is_module()) {
    std::string about = entry.kind;
    if (!entry.nils.empty()) {
      absl::StrAppend(&about, about.empty() ? "" : " ",
                      "(nil: ", Printable(absl::StrJoin(entry.nils, ", ")), ")");
    }
    return {indent + Printable(entry.path), FormatBytes(entry.bytes), about};
  }
  const std::string name = indent + Printable(entry.name);
  if (entry.scalar != nullptr) return {name, "", "= " + FormatScalar(*entry.scalar)};
  const Tensor& tensor = entry.tensor->tensor;
  Row row = {name, FormatBytes(tensor.bytes().size()), absl::StrCat(tensor.spec()),
             Printable(entry.tensor->id)};
  if (statistics) {
    const auto [min, max, mean, not_finite] = Measure(tensor);
    for (const double value : {min, max, mean}) {
      row.push_back(not_finite == tensor.elements() ? "-" : absl::StrCat(value));
    }
    row.push_back(absl::StrCat(not_finite));
  }
  return row;
}

}  // namespace

void PrintRecord(const Record& record, bool statistics, std::ostream& out) {
  PrintTable(Summary(record), out);
  out << '\n';
  std::vector<Row> rows = {{"PATH", "SIZE", "PROBABLY, OR TYPE", "ID"}};
  if (statistics) rows[0].insert(rows[0].end(), {"MIN", "MAX", "MEAN", "NOT FINITE"});
  for (const ListingEntry& entry : MakeListing(record)) rows.push_back(TreeRow(entry, statistics));
  PrintTable(rows, out);
}

}  // namespace kiln
