#include "core/training/hosted_run.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <random>
#include <system_error>
#include <utility>

#include "absl/log/log.h"
#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/errors/quote.h"
#include "core/graph/binding.h"
#include "core/graph/burn_versions.h"
#include "core/graph/manifest.h"
#include "core/record/shards.h"
#include "core/repository/version_policy.h"
#include "core/store/directory.h"
#include "core/store/version_files.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

std::string NewRunId() {
  std::random_device random;
  return absl::StrFormat("%08x%08x", random(), random());
}

absl::Status CheckWritable(const fs::path& place) {
  if (std::error_code absent; fs::is_regular_file(place, absent)) {
    return absl::FailedPreconditionError(
        "--models is a lone record, which has no room for versions; put it in a folder");
  }
  if (access(place.c_str(), W_OK) == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("cannot write to ", FileError(errno, place).message()));
}

absl::StatusOr<Precision> PrecisionOf(const v1::PublishRequest& request) {
  switch (request.precision()) {
    case v1::DATA_TYPE_UNSPECIFIED:
    case v1::FP32:
      return Precision::kFull;
    case v1::FP16:
      return Precision::kHalf;
    case v1::FP64:
      return Precision::kDouble;
    default:
      return absl::InvalidArgumentError("precision must be FP32, FP64 or FP16");
  }
}

// Missing weights are INVALID_ARGUMENT, since to a caller NOT_FOUND means that there is no such
// run.
absl::StatusOr<NamedTensors> BindWeights(const v1::Manifest& manifest, v1::Op& op,
                                         const Record& record, std::string_view path) {
  AdoptStatedFormula(manifest, path, op);
  AdoptBurnFormula(record, op);
  absl::StatusOr<NamedTensors> weights = FindWeights(op, record, path);
  if (!absl::IsNotFound(weights.status())) return weights;
  return absl::InvalidArgumentError(weights.status().message());
}

// Nothing if the version serves with no graph, as one does whose graph failed to compile or to fit.
std::optional<DType> ImportPrecision(const absl::StatusOr<ModelHandle>& served) {
  if (!served.ok()) return DType::kFp32;
  if ((*served)->graph == nullptr) return std::nullopt;
  return DTypeFromNumber((*served)->graph->manifest().precision());
}

}  // namespace

HostedRun::HostedRun(Loader& loader, Repository& repository, ModelName name, size_t limit)
    : loader_(loader),
      repository_(repository),
      name_(std::move(name)),
      limit_(limit),
      id_(NewRunId()) {}

HostedRun::~HostedRun() {
  run_ = nullptr;
  repository_.Recount(held_, 0, limit_);
}

absl::Status HostedRun::Hold(size_t bytes) {
  if (!repository_.Recount(held_, bytes, limit_)) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the run needs ", bytes, " bytes, but --max-model-bytes is ", limit_,
                     ", of which models and other runs hold ", repository_.SettledBytes() - held_));
  }
  held_ = bytes;
  return absl::OkStatus();
}

absl::StatusOr<Base> HostedRun::Read(const Scan& scan, const v1::StartRequest& request,
                                     RecordLimits limits, const Changes::Wanted& wanted) {
  const auto found = scan.versions.find(base_version_);
  if (found == scan.versions.end()) return absl::NotFoundError("it is not in the model's folder");
  const Scan::Version& files = found->second;
  // A version without a manifest may be half copied, and the manifest that publishing would make
  // for it exposes the weights.
  if (!files.has_manifest) {
    Repository::Versions private_versions = repository_.List(name_.text());
    std::erase_if(private_versions, [](const auto& each) {
      return each.second.model != nullptr && each.second.model->record.has_value();
    });
    ABSL_RETURN_IF_ERROR(CheckMayLackManifest(base_version_, scan, private_versions));
  }
  limits.bytes -= std::min(limits.bytes, repository_.SettledBytes());
  const absl::StatusOr<ModelHandle> served = repository_.Find(name_.text(), base_version_);
  absl::StatusOr<Base> base = ReadBase(files.path, request, limits, ImportPrecision(served));
  if (Stamp(files.path) != files.stamp) {
    return absl::AbortedError("its files changed while they were being read");
  }
  ABSL_RETURN_IF_ERROR(base.status());
  base_path_ = files.path;
  base_record_ = base->record_name;
  if (!served.ok()) {
    // Check now that the base loads. Publishing recomputes the example, which then passes even if
    // the graph is wrong.
    if (!base->lineage.example_name.empty() || base->lineage.draft) {
      ABSL_RETURN_IF_ERROR(loader_.TryVersion(name_, files, wanted));
    }
    warnings_.push_back(absl::StrCat("the base, version ", base_version_, ", is not serving"));
    return base;
  }
  for (const auto& [path, digest] : base->files) {
    const auto loaded = (*served)->files.find(path.lexically_relative((*served)->folder));
    if (loaded != (*served)->files.end() && loaded->second == digest) continue;
    return absl::FailedPreconditionError(absl::StrCat(
        Printable(path.native()), " has changed since it was loaded; load the model again"));
  }
  return base;
}

// Warns at the start of what would stop the run from being published, before any steps are wasted.
void HostedRun::WarnOfObstacles(const fs::path& place) {
  absl::Status status = CheckWritable(place);
  status.Update(ListVersionFiles(place, base_path_).status());
  if (!status.ok()) {
    warnings_.push_back(absl::StrCat("the run cannot be published: ", status.message()));
  }
  const size_t needed = run_->record().bytes() + WritingBytes(*run_, Precision::kFull) / 2;
  if (needed > limit_ - std::min(limit_, repository_.SettledBytes())) {
    warnings_.push_back(absl::StrCat("publishing will load at least ", needed,
                                     " bytes more, for which --max-model-bytes now has no room"));
  }
}

absl::StatusOr<std::unique_ptr<HostedRun>> HostedRun::Start(Loader& loader, Repository& repository,
                                                            const RecordLimits& limits,
                                                            v1::StartRequest& request,
                                                            train::Budget budget) {
  ABSL_ASSIGN_OR_RETURN(const ModelName name, ModelName::Parse(request.model()));
  ABSL_ASSIGN_OR_RETURN(const fs::path place, loader.Place(name));
  const Scan scan = Scan::Of(place);
  if (scan.versions.empty()) {
    ABSL_RETURN_IF_ERROR(repository.Find(name.text(), std::nullopt).status());
    return absl::FailedPreconditionError(absl::StrCat("model ", name, " has no files any more"));
  }
  auto hosted = absl::WrapUnique(new HostedRun(loader, repository, name, limits.bytes));
  hosted->request_id_ = request.request_id();
  hosted->newest_ = scan.versions.begin()->first;
  hosted->base_version_ = request.has_version() ? request.version() : hosted->newest_;
  const std::string subject = absl::StrCat("model ", name, " version ", hosted->base_version_);

  absl::StatusOr<Base> base = hosted->Read(scan, request, limits, budget.proceed);
  ABSL_RETURN_IF_ERROR(About(subject, base.status()));
  const std::string saved_config = base->origin.config.SerializeAsString();
  budget.hold = [&](size_t bytes) { return hosted->Hold(bytes); };
  auto run = train::Run::Start(std::move(base->origin), request, budget, hosted->warnings_);
  ABSL_RETURN_IF_ERROR(About(subject, run.status()));
  hosted->run_ = *std::move(run);
  ABSL_RETURN_IF_ERROR(hosted->Hold(hosted->run_->bytes()));

  hosted->lineage_ = std::move(base->lineage);
  ABSL_ASSIGN_OR_RETURN(hosted->manifest_, ParseManifest(hosted->lineage_.manifest));
  hosted->base_step_ = hosted->run_->step();
  if (hosted->base_version_ == hosted->newest_) {
    hosted->newest_files_ = std::move(base->files);
    hosted->base_is_published_ = base->published && request.states().empty() &&
                                 hosted->run_->config().SerializeAsString() == saved_config;
  }
  hosted->WarnOfObstacles(place);
  LOG(INFO) << subject << ": run " << hosted->id_ << " starts after step " << hosted->base_step_;
  return hosted;
}

absl::StatusOr<v1::StepResponse> HostedRun::Step(v1::StepRequest& request, train::Budget budget) {
  budget.hold = [this](size_t bytes) { return Hold(bytes); };
  const auto bind = [this](v1::Op& op, const Record& record, std::string_view path) {
    return BindWeights(manifest_, op, record, path);
  };
  absl::StatusOr<v1::StepResponse> response = run_->Step(request, bind, budget);
  Hold(run_->bytes()).IgnoreError();  // Cannot fail: the step held at least this much.
  return response;
}

absl::Status HostedRun::CheckStillNewest(const Scan& scan) const {
  ABSL_RETURN_IF_ERROR(scan.error);
  const auto abort = [](const auto&... why) {
    return absl::AbortedError(absl::StrCat(why..., "; stop the run, and start another"));
  };
  const int64_t newest = scan.versions.empty() ? 0 : scan.versions.begin()->first;
  if (newest < newest_) return abort("version ", newest_, " has been removed");
  if (newest > newest_) {
    return abort("the run's base, version ", base_version_, ", is no longer the newest: version ",
                 newest, " is");
  }
  for (const auto& [path, digest] : newest_files_) {
    if (Digest::Of(path).value_or(Digest()) == digest) continue;
    return abort("the run's base, version ", base_version_, ", has been replaced");
  }
  return absl::OkStatus();
}

absl::Status HostedRun::Store(Precision precision, const train::Budget& budget) {
  ABSL_ASSIGN_OR_RETURN(const fs::path place, loader_.Place(name_));
  ABSL_RETURN_IF_ERROR(CheckWritable(place));
  ABSL_RETURN_IF_ERROR(budget.reserve(WritingBytes(*run_, precision)));
  ABSL_RETURN_IF_ERROR(CheckStillNewest(Scan::Of(place)));
  const auto write = [&](const fs::path& folder, Disk& disk) -> absl::Status {
    ABSL_RETURN_IF_ERROR(WriteCheckpoint(*run_, lineage_, precision, folder, disk));
    // An old version that the run began from may have been deleted, which must not end the run.
    if (!IsThere(base_path_)) {
      deleted_base_ = base_version_;
      return absl::OkStatus();
    }
    return About(absl::StrCat("the other files of version ", base_version_),
                 CopyOtherFiles(place, base_path_, base_record_, folder, disk));
  };
  const auto check = [this](const Scan& scan) { return CheckStillNewest(scan); };
  ABSL_ASSIGN_OR_RETURN(const ModelHandle stored,
                        loader_.Append(name_, !lineage_.example_name.empty(), check, write));
  newest_ = base_version_ = stored->version;
  base_path_ = stored->folder;
  base_record_ = lineage_.record_name;
  base_step_ = run_->step();
  base_is_published_ = true;
  base_is_half_ = precision == Precision::kHalf;
  newest_files_.clear();
  std::vector<fs::path> files = FilesOfRecord(stored->folder / lineage_.record_name);
  files.push_back(stored->folder / kManifestName);
  for (const auto& [name, digest] : stored->files) {
    const fs::path file = stored->folder / name;
    if (std::ranges::count(files, file) > 0) newest_files_[file] = digest;
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::PublishResponse> HostedRun::Publish(const v1::PublishRequest& request,
                                                       const train::Budget& budget) {
  ABSL_ASSIGN_OR_RETURN(const Precision precision, PrecisionOf(request));
  if (request.has_keep() && request.keep() < 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("keep is ", request.keep(), ", but must be at least 1"));
  }
  const int64_t step = request.has_step() ? request.step() : run_->step();
  v1::PublishResponse response;
  if (!base_is_published_ || step != base_step_) {
    if (step != run_->step()) {
      return absl::FailedPreconditionError(
          absl::StrCat("the run is at step ", run_->step(), ", so it cannot publish step ", step));
    }
    ABSL_RETURN_IF_ERROR(Store(precision, budget));
    response.set_created(true);
  } else {
    ABSL_ASSIGN_OR_RETURN(const fs::path place, loader_.Place(name_));
    const Scan scan = Scan::Of(place);
    ABSL_RETURN_IF_ERROR(scan.error);
    if (!scan.versions.contains(base_version_)) {
      return absl::AbortedError(absl::StrCat("version ", base_version_, ", which held step ", step,
                                             ", has been removed"));
    }
  }
  if (base_is_half_) {
    response.add_warnings(
        "half precision rounds the weights and loses sums below 3e-8, so a run that resumes from "
        "this version will differ from this one");
  }
  response.set_version(base_version_);
  response.set_step(base_step_);
  response.set_serving(repository_.Find(name_.text(), base_version_).ok());
  if (deleted_base_ > 0) {
    response.add_warnings(absl::StrCat(
        "version ", deleted_base_,
        " was deleted during the run, so its other files were not copied",
        request.has_keep() ? "; old versions stay, since they may hold the only copies" : ""));
  } else if (request.has_keep()) {
    std::vector<int64_t> removed;
    const absl::Status status = loader_.Prune(name_, request.keep(), removed);
    response.mutable_removed_versions()->Assign(removed.begin(), removed.end());
    if (!status.ok()) {
      response.add_warnings(absl::StrCat("old versions stay: ", Printable(status.message())));
    }
  }
  return response;
}

v1::TrainingRun HostedRun::Describe() const {
  v1::TrainingRun summary;
  run_->Describe(summary);
  summary.set_model(name_.text());
  summary.set_id(id_);
  summary.set_base_version(base_version_);
  summary.set_base_step(base_step_);
  return summary;
}

}  // namespace kiln
