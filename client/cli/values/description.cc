#include "client/cli/values/description.h"

#include <algorithm>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "client/cli/terminal/print.h"
#include "client/cli/values/signatures.h"
#include "core/errors/quote.h"

namespace kiln {
namespace {

std::string DescribeFallback(const v1::TensorInfo& tensor) {
  if (!tensor.has_fallback()) return "";
  return (tensor.fallback().zeros() ? "zeros like " : "a copy of ") +
         Printable(tensor.fallback().like());
}

void PrintTensors(const char* heading,
                  const google::protobuf::RepeatedPtrField<v1::TensorInfo>& tensors) {
  if (tensors.empty()) return;
  const bool fallbacks = std::ranges::any_of(tensors, &v1::TensorInfo::has_fallback);
  std::vector<Row> rows = {{heading, "TYPE", "SHAPE", fallbacks ? "IF LEFT OUT" : ""}};
  for (const v1::TensorInfo& tensor : tensors) {
    std::vector<std::string> sizes;
    for (int i = 0; i < tensor.shape_size(); ++i) {
      const bool named = i < tensor.axes_size() && !tensor.axes(i).empty();
      sizes.push_back(absl::StrCat(named ? Printable(tensor.axes(i)) + "=" : "", tensor.shape(i)));
    }
    rows.push_back({Printable(tensor.name()), std::string(v1::DataType_Name(tensor.dtype())),
                    absl::StrCat("[", absl::StrJoin(sizes, ", "), "]"), DescribeFallback(tensor)});
  }
  std::cout << '\n';
  PrintTable(rows);
}

// As the name of its command, and of the flag that it needs: "embed" or "embed-sparse".
std::string TextTaskName(int task) {
  if (task == v1::TextModel::TASK_UNSPECIFIED) return "tokenize";
  return absl::StrReplaceAll(absl::AsciiStrToLower(v1::TextModel::Task_Name(task)), {{"_", "-"}});
}

std::string ImageTaskName(v1::ImageModel::Task task) {
  return absl::AsciiStrToLower(v1::ImageModel::Task_Name(task));
}

void PrintTextModel(const v1::TextModel& text) {
  std::cout << "\ntask: " << TextTaskName(text.task()) << '\n';
  if (text.max_tokens() > 0) {
    std::cout << "limit: " << text.max_tokens() << " tokens; a longer text loses its "
              << (text.cut_side() == v1::TextModel::LEFT ? "start" : "end") << '\n';
  }
  for (const auto& [heading, names] :
       {std::pair("labels", &text.labels()), std::pair("pooling", &text.pooling())}) {
    if (!names->empty())
      std::cout << heading << ": " << Printable(absl::StrJoin(*names, ", ")) << '\n';
  }
  const std::map<std::string, std::string> prompts(text.prompts().begin(), text.prompts().end());
  for (const auto& [name, prompt] : prompts) {
    std::cout << "prompt " << Printable(name) << ": \"" << Printable(prompt) << '"'
              << (name == text.default_prompt() ? " (the default)\n" : "\n");
  }
  if (text.other_tasks().empty()) return;
  const auto task = [](std::string* out, int each) { *out += TextTaskName(each); };
  std::cout << "other tasks: " << absl::StrJoin(text.other_tasks(), ", ", task) << '\n';
}

void PrintImageModel(const v1::ImageModel& image) {
  const auto size = [](const v1::ImageModel::Size& each) {
    return absl::StrCat(each.height(), " high by ", each.width(), " wide");
  };
  const auto numbers = [](const auto& each, const char* usual) {
    return each.empty() ? usual : absl::StrJoin(each, ", ");
  };
  const auto color = std::max(image.color(), v1::ImageModel::RGB);
  std::cout << "\nimage task: " << ImageTaskName(image.task())
            << "\ncolor: " << v1::ImageModel::Color_Name(color) << '\n';
  if (image.resize_case() != v1::ImageModel::RESIZE_NOT_SET) {
    std::cout << "resize: "
              << (image.has_size() ? size(image.size())
                                   : absl::StrCat("the shorter side to ", image.shortest_edge()))
              << ", " << absl::AsciiStrToLower(v1::ImageModel::Filter_Name(image.filter())) << '\n';
  }
  if (image.has_crop()) std::cout << "crop: " << size(image.crop()) << '\n';
  std::cout << "rescale: " << (image.has_rescale() ? image.rescale() : 1.0 / 255)
            << "\nmean: " << numbers(image.mean(), "0") << "\nstd: " << numbers(image.std(), "1")
            << '\n';
  if (image.labels().empty()) return;
  // There are often a thousand.
  std::cout << "labels: " << ListNames({image.labels().begin(), image.labels().end()}) << '\n';
}

void PrintPlan(const v1::DescribeResponse::Signature& signature) {
  double total = 0;
  for (const v1::PlanStep& step : signature.steps()) total += step.seconds();
  std::vector<Row> rows = {{"TIME", "OP", "NODES", "IMPLEMENTATION", "NOTES"}};
  for (const v1::PlanStep& step : signature.steps()) {
    rows.push_back({total > 0 ? absl::StrFormat("%5.1f%%", 100 * step.seconds() / total) : "-",
                    Printable(step.op()), Printable(step.nodes()),
                    step.implementation().empty() ? "kiln" : Printable(step.implementation()),
                    Printable(absl::StrJoin(step.notes(), "; "))});
  }
  std::cout << '\n';
  PrintTable(rows);
  const uint64_t runs = signature.timed_runs();
  std::cout << absl::StrFormat(
      "\n%.3f ms a run, %s\n", 1e3 * total / static_cast<double>(std::max<uint64_t>(runs, 1)),
      runs == 0 ? "from the one that warmed the model; send a request for times of your own"
                : absl::StrCat("over ", runs, runs == 1 ? " run" : " runs"));
}

}  // namespace

void PrintSummaries(std::span<const v1::ModelSummary> models) {
  const bool errors =
      std::ranges::any_of(models, [](const auto& model) { return !model.error().empty(); });
  std::vector<Row> rows = {{"NAME", "VERSION", "STATE", "OFFERS", "MEMORY", errors ? "ERROR" : ""}};
  for (const v1::ModelSummary& model : models) {
    std::vector<std::string> offers;
    if (model.task() != v1::TextModel::TASK_UNSPECIFIED)
      offers.push_back(TextTaskName(model.task()));
    if (model.image_task() != v1::ImageModel::TASK_UNSPECIFIED) {
      offers.push_back(ImageTaskName(model.image_task()) + "-images");
    }
    if (model.has_graph()) offers.emplace_back("graph");
    if (model.exposes_modules()) offers.emplace_back("modules");
    rows.push_back({Printable(model.name()), absl::StrCat(model.version()),
                    std::string(v1::ModelSummary::State_Name(model.state())),
                    offers.empty() ? "-" : absl::StrJoin(offers, ","),
                    model.bytes() == 0 ? "-" : FormatBytes(model.bytes()),
                    Printable(model.error())});
  }
  PrintTable(rows);
  for (const v1::ModelSummary& model : models) {
    if (model.warning().empty()) continue;
    std::cout << "warning: " << Printable(model.name() + ": " + model.warning()) << '\n';
  }
}

void PrintDescription(const v1::DescribeResponse& model, bool plan) {
  PrintSummaries({&model.summary(), 1});
  if (const v1::ModelSummary& summary = model.summary(); !summary.hub_id().empty()) {
    std::cout << "\nfrom: " << Printable(summary.hub_id() + "@" + summary.hub_commit()) << '\n';
  }
  if (model.has_text()) PrintTextModel(model.text());
  if (model.has_image()) PrintImageModel(model.image());
  const std::vector<v1::DescribeResponse::Signature> signatures = SignaturesOf(model);
  for (size_t i = 0; i < signatures.size(); ++i) {
    if (signatures.size() > 1) {
      std::cout << "\nsignature " << i + 1 << " of " << signatures.size() << ":\n";
    }
    PrintTensors("INPUT", signatures[i].inputs());
    PrintTensors("OUTPUT", signatures[i].outputs());
    if (plan) PrintPlan(signatures[i]);
  }
  if (!plan) PrintTensors("WEIGHT", model.weights());
  const bool has_precision = model.precision() != v1::DATA_TYPE_UNSPECIFIED;
  if (has_precision || !model.warnings().empty()) std::cout << '\n';
  if (has_precision) std::cout << "precision: " << v1::DataType_Name(model.precision()) << '\n';
  for (const std::string& warning : model.warnings()) {
    std::cout << "warning: " << Printable(warning) << '\n';
  }
}

}  // namespace kiln
