#include "server/call/gauges.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/registry.h>

#include <chrono>
#include <ctime>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "core/resources/machine.h"

namespace kiln {
namespace {

auto& Family(prometheus::Registry& registry, const std::string& name, const std::string& help) {
  return prometheus::BuildGauge().Name(name).Help(help).Register(registry);
}

void Set(prometheus::Registry& registry, const std::string& name, const std::string& help,
         double value) {
  Family(registry, name, help).Add({}).Set(value);
}

void AddModels(const Repository& repository, prometheus::Registry& now) {
  auto& states = Family(now, "kiln_model_state", "1 for the state that a version is in.");
  auto& errors = Family(now, "kiln_model_load_failed", "1 if a version's latest load failed.");
  auto& times = Family(now, "kiln_model_load_duration_seconds",
                       "The time that loading and warming up a version took.");
  auto& sizes = Family(now, "kiln_model_bytes", "An estimate of the memory that a version holds.");
  for (const auto& [name, versions] : repository.List()) {
    for (const auto& [number, entry] : versions) {
      prometheus::Labels labels = {{"model", name}, {"version", absl::StrCat(number)}};
      errors.Add(labels).Set(entry.error.ok() ? 0 : 1);
      if (entry.model != nullptr) {
        times.Add(labels).Set(std::chrono::duration<double>(entry.model->load_time).count());
        sizes.Add(labels).Set(entry.model->bytes());
      }
      labels["state"] = v1::ModelSummary::State_Name(entry.state());
      states.Add(labels).Set(1);
    }
  }
}

void AddRuns(const Trainer& trainer, prometheus::Registry& now) {
  auto& steps = Family(now, "kiln_training_step", "The latest step of a model's run.");
  auto& unsaved = Family(now, "kiln_training_unpublished_steps",
                         "The steps of a run that have not been published.");
  auto& losses =
      Family(now, "kiln_training_loss", "The loss of a run's latest step that had a target.");
  auto& sizes = Family(now, "kiln_training_bytes", "An estimate of the memory that a run holds.");
  for (const auto& [model, run] : trainer.List()) {
    const prometheus::Labels labels = {{"model", model}};
    steps.Add(labels).Set(run.step);
    unsaved.Add(labels).Set(run.step - run.base_step);
    if (run.loss) losses.Add(labels).Set(*run.loss);
    sizes.Add(labels).Set(run.bytes);
  }
}

void AddLoad(const ServerState& state, prometheus::Registry& now) {
  Set(now, "kiln_ready", "1 if the server is ready.", state.readiness.ready() ? 1 : 0);
  const Admission::Load load = state.engine.admitted();
  Set(now, "kiln_admitted_requests", "Requests being held.", load.requests);
  Set(now, "kiln_admitted_bytes", "The memory reserved for them.", load.bytes);
  Set(now, "kiln_queued_requests", "Requests waiting for a worker.", state.engine.queued());
  auto& caches = Family(now, "kiln_cache_bytes", "The memory that each cache holds.");
  caches.Add({{"cache", "buffers"}}).Set(state.caches.buffers.idle_bytes());
  caches.Add({{"cache", "primitives"}}).Set(state.caches.primitives.bytes());
  caches.Add({{"cache", "modules"}}).Set(state.caches.modules.bytes());
}

// Under the names that Prometheus's own clients use.
void AddProcess(absl::Time started, prometheus::Registry& now) {
  prometheus::BuildCounter()
      .Name("process_cpu_seconds_total")
      .Help("User and system CPU time.")
      .Register(now)
      .Add({})
      .Increment(static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
  const ProcessMemory memory = MeasureProcess();
  Set(now, "process_virtual_memory_bytes", "Virtual memory.", memory.mapped);
  Set(now, "process_resident_memory_bytes", "Resident memory.", memory.resident);
  Set(now, "process_start_time_seconds", "Since the Unix epoch.", absl::ToUnixSeconds(started));
}

class Gauges final : public prometheus::Collectable {
 public:
  explicit Gauges(const ServerState& state) : state_(state) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    prometheus::Registry now;
    Family(now, "kiln_build_info", "The build, and the instruction set that oneDNN uses.")
        .Add({{"version", KILN_VERSION}, {"onednn", DnnlVersion()}, {"isa", DnnlInstructionSet()}})
        .Set(1);
    AddModels(state_.repository, now);
    AddRuns(state_.trainer, now);
    AddLoad(state_, now);
    AddProcess(started_, now);
    return now.Collect();
  }

 private:
  const ServerState& state_;
  const absl::Time started_ = absl::Now();
};

}  // namespace

std::shared_ptr<prometheus::Collectable> MakeGauges(const ServerState& state) {
  return std::make_shared<Gauges>(state);
}

}  // namespace kiln
