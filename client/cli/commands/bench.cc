// kiln bench: a model's throughput and latency, as its callers would find them.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <csignal>
#include <iostream>
#include <thread>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/connect.h"
#include "client/cli/commands/flags.h"
#include "client/cli/terminal/print.h"
#include "client/cli/terminal/progress.h"
#include "client/cli/values/bench_inputs.h"
#include "client/cli/values/inputs.h"
#include "core/errors/quote.h"
#include "core/record/syntax/parse.h"

namespace kiln {
namespace {

constexpr std::string_view kBenchHelp = R"(
Each caller sends a request when its last has been answered. The times include
the network. Inputs that the model needs, and that are not given as NAME=VALUE,
are made up, with a batch of 1 and other open sizes of 128, or of what the model
takes. Ctrl-C ends it early, with the figures so far.

Of several signatures, the first is measured that has the --outputs and takes
the inputs that are given or sized.

Examples:
  kiln bench layer_norm
  kiln bench encoder --size batch=8 --size length=64 --concurrency 1,4,16
  kiln bench classifier --size image=1,3,224,224 --seconds 10 --json
  kiln bench encoder input_ids=ids.npy
  kiln bench clip --outputs image_embeds)";

struct BenchArguments {
  std::string model;
  std::optional<int64_t> version;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<std::string> sizes;
  std::vector<int> concurrency = {1, 8};
  double seconds = 3;
  bool json = false;
};

std::atomic<bool> interrupted = false;

// The first Ctrl-C ends the measuring, and the second the program.
void OnInterrupt(int /*signal*/) {
  interrupted = true;
  std::signal(SIGINT, SIG_DFL);
}

// The request that is repeated.
struct Workload {
  std::string model;
  CallOptions options;
  std::vector<v1::Tensor> inputs;
  // The version that answered the first request.
  int64_t version = 0;
};

// The results that one or more callers saw.
struct Measurement {
  // By nearest rank. `milliseconds` must be sorted.
  double Percentile(double percent) const {
    const double rank = std::ceil(percent * static_cast<double>(milliseconds.size()) / 100);
    return milliseconds[static_cast<size_t>(rank) - 1];
  }
  double Throughput() const { return static_cast<double>(milliseconds.size()) / seconds; }

  int callers = 0;
  double seconds = 0;
  // Of each request that succeeded.
  std::vector<double> milliseconds;
  int64_t failures = 0;
  absl::Status first_failure;
};

std::string DescribeInputs(const std::vector<v1::Tensor>& inputs) {
  return absl::StrJoin(inputs, ", ", [](std::string* out, const v1::Tensor& input) {
    absl::StrAppend(out, Printable(input.name()), " ", v1::DataType_Name(input.dtype()), " [",
                    absl::StrJoin(input.shape(), ", "), "]");
  });
}

// Tries lengths for the model's open axes until the model accepts one, since it may have few
// positions or need a large image.
absl::StatusOr<Workload> FindWorkload(const Client& client, const BenchArguments& arguments,
                                      std::vector<std::string>& warnings) {
  Workload work{arguments.model, {.version = arguments.version, .outputs = arguments.outputs}};
  ABSL_ASSIGN_OR_RETURN(const v1::DescribeResponse model,
                        client.Describe(work.model, work.options));
  const auto declared = [&](std::string_view name) { return DeclaredInputType(model, name); };
  ABSL_ASSIGN_OR_RETURN(const auto given, LoadInputs(arguments.inputs, declared, warnings));
  absl::Status refusal;
  for (const int64_t length : {128, 32, 8, 512, 1}) {
    auto inputs = MakeBenchInputs(model, given, arguments.sizes, arguments.outputs, length);
    if (!inputs.ok()) {
      refusal.Update(inputs.status());
      continue;
    }
    const absl::StatusOr<CallResult> result = client.Infer(work.model, *inputs, work.options);
    if (result.ok()) {
      work.inputs = *std::move(inputs);
      work.version = result->version;
      warnings.insert(warnings.end(), result->warnings.begin(), result->warnings.end());
      return work;
    }
    if (!absl::IsInvalidArgument(result.status()) && !absl::IsResourceExhausted(result.status())) {
      return result.status();
    }
    refusal.Update(absl::Status(
        result.status().code(),
        absl::StrCat(result.status().message(), "; it was sent ", DescribeInputs(*inputs),
                     ", which --size or NAME=VALUE changes")));
  }
  return refusal;
}

// Each caller makes a request when its last has been answered, and at least one.
Measurement Measure(const Client& client, const Workload& work, int callers, double seconds) {
  const absl::Time start = absl::Now();
  const absl::Time end = start + absl::Seconds(seconds);
  std::vector<Measurement> parts(callers);
  std::vector<std::jthread> threads;
  threads.reserve(callers);
  for (Measurement& part : parts) {
    threads.emplace_back([&] {
      absl::Time sent = absl::Now();
      do {
        const absl::Status status = client.Infer(work.model, work.inputs, work.options).status();
        const absl::Time answered = absl::Now();
        if (status.ok()) {
          part.milliseconds.push_back(absl::ToDoubleMilliseconds(answered - sent));
        } else {
          ++part.failures;
          part.first_failure.Update(status);
        }
        sent = answered;
      } while (sent < end && !interrupted);
    });
  }
  threads.clear();
  Measurement all{callers, absl::ToDoubleSeconds(absl::Now() - start)};
  for (const Measurement& part : parts) {
    all.milliseconds.insert(all.milliseconds.end(), part.milliseconds.begin(),
                            part.milliseconds.end());
    all.failures += part.failures;
    all.first_failure.Update(part.first_failure);
  }
  std::ranges::sort(all.milliseconds);
  return all;
}

void PrintMeasurements(const Workload& work, const std::vector<Measurement>& measurements) {
  std::cout << Printable(work.model) << " version " << work.version << " on "
            << DescribeInputs(work.inputs) << "\n\n";
  std::vector<Row> rows = {
      {"CALLERS", "REQUESTS", "FAILED", "PER SECOND", "P50", "P90", "P99", "SLOWEST"}};
  for (const Measurement& each : measurements) {
    rows.push_back({absl::StrCat(each.callers), absl::StrCat(each.milliseconds.size()),
                    absl::StrCat(each.failures), absl::StrFormat("%.1f", each.Throughput())});
    for (const int percent : {50, 90, 99, 100}) {
      rows.back().push_back(absl::StrFormat("%.2f ms", each.Percentile(percent)));
    }
  }
  PrintTable(rows);
}

void PrintMeasurementsAsJson(const Workload& work, const std::vector<Measurement>& measurements) {
  const auto input = [](std::string* out, const v1::Tensor& tensor) {
    absl::StrAppend(out, JsonString(tensor.name()), R"(: {"dtype": ")",
                    v1::DataType_Name(tensor.dtype()), R"(", "shape": [)",
                    absl::StrJoin(tensor.shape(), ", "), "]}");
  };
  const auto result = [](std::string* out, const Measurement& each) {
    absl::StrAppend(out, R"({"concurrency": )", each.callers, R"(, "requests": )",
                    each.milliseconds.size(), R"(, "failures": )", each.failures,
                    R"(, "seconds": )", each.seconds, R"(, "requests_per_second": )",
                    each.Throughput(), R"(, "latency_ms": {"p50": )", each.Percentile(50),
                    R"(, "p90": )", each.Percentile(90), R"(, "p99": )", each.Percentile(99),
                    R"(, "max": )", each.Percentile(100), "}}");
  };
  std::cout << R"({"model": )" << JsonString(work.model) << R"(, "version": )" << work.version
            << R"(, "inputs": {)" << absl::StrJoin(work.inputs, ", ", input) << R"(}, "results": [)"
            << absl::StrJoin(measurements, ", ", result) << "]}\n";
}

absl::Status RunBench(const Client& client, const BenchArguments& arguments) {
  if (!std::isfinite(arguments.seconds) || arguments.seconds <= 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("--seconds must be finite and above 0, not ", arguments.seconds));
  }
  std::vector<std::string> warnings;
  ABSL_ASSIGN_OR_RETURN(const Workload work, FindWorkload(client, arguments, warnings));
  std::vector<Measurement> measurements;
  std::signal(SIGINT, OnInterrupt);
  for (const int callers : arguments.concurrency) {
    if (interrupted) break;
    const Progress progress(absl::StrCat("measuring at a concurrency of ", callers));
    // Fills the server's pools and caches.
    Measure(client, work, callers, std::min(arguments.seconds / 10, 1.0));
    const Measurement& last =
        measurements.emplace_back(Measure(client, work, callers, arguments.seconds));
    if (last.milliseconds.empty()) return last.first_failure;
    if (last.failures == 0) continue;
    warnings.push_back(absl::StrCat(last.failures, " requests failed at a concurrency of ", callers,
                                    ": ", last.first_failure.message()));
  }
  (arguments.json ? PrintMeasurementsAsJson : PrintMeasurements)(work, measurements);
  std::cout.flush();
  for (const std::string& warning : warnings) Warn(warning);
  return absl::OkStatus();
}

}  // namespace

void AddBenchCommand(CommandLine& line) {
  // A retry would count a refusal as a slow answer.
  const auto [bench, arguments] =
      AddServerCommand(line, {"bench", "Measure a model's throughput and latency", kBenchHelp},
                       RunBench, kUsualTimeout, {.retry_overload = false});
  AddModelName(bench, arguments.model);
  AddVersionFlag(bench, arguments.version);
  AddTensorFlags(bench, arguments.inputs, arguments.outputs);
  AddJsonFlag(bench, arguments.json);
  bench.add_option("--size", arguments.sizes, "An open axis's size, or an input's shape")
      ->type_name("AXIS=N|INPUT=N,...")
      ->allow_extra_args(false);
  bench.add_option("--concurrency", arguments.concurrency, "The numbers of callers. Default: 1,8")
      ->type_name("N,...")
      ->delimiter(',')
      ->check(CLI::Range(1, 1024).description(""))
      ->allow_extra_args(false);
  bench.add_option("--seconds", arguments.seconds, "How long to measure each. Default: 3")
      ->type_name("N");
}

}  // namespace kiln
