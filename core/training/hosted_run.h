// A training run on a hosted model. Its base is the version that it started from or last published.

#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/optimizer/run.h"
#include "core/repository/loader.h"
#include "core/training/checkpoint_files.h"
#include "kiln/v1/manifest.pb.h"

namespace kiln {

// Not thread-safe. Its memory counts against the models' budget until it is destroyed.
class HostedRun {
 public:
  // `limits` are the server's, for all the models together.
  static absl::StatusOr<std::unique_ptr<HostedRun>> Start(Loader& loader, Repository& repository,
                                                          const RecordLimits& limits,
                                                          v1::StartRequest& request,
                                                          train::Budget budget);
  ~HostedRun();

  absl::StatusOr<v1::StepResponse> Step(v1::StepRequest& request, train::Budget budget);
  absl::StatusOr<v1::PublishResponse> Publish(const v1::PublishRequest& request,
                                              const train::Budget& budget);

  v1::TrainingRun Describe() const;

  const train::Run& run() const { return *run_; }
  const std::string& id() const { return id_; }
  int64_t base_step() const { return base_step_; }
  // The id from its StartRequest, and the warnings for its StartResponse.
  const std::string& request_id() const { return request_id_; }
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  HostedRun(Loader& loader, Repository& repository, ModelName name, size_t limit);

  absl::Status Hold(size_t bytes);
  absl::StatusOr<Base> Read(const Scan& scan, const v1::StartRequest& request, RecordLimits limits,
                            const Changes::Wanted& wanted);
  void WarnOfObstacles(const std::filesystem::path& place);
  absl::Status CheckStillNewest(const Scan& scan) const;
  absl::Status Store(Precision precision, const train::Budget& budget);

  Loader& loader_;
  Repository& repository_;
  const ModelName name_;
  const size_t limit_;
  const std::string id_;
  std::string request_id_;
  std::vector<std::string> warnings_;
  size_t held_ = 0;

  std::unique_ptr<train::Run> run_;
  Lineage lineage_;
  // `lineage_.manifest`, parsed. It says with which formulas the weights will be served.
  v1::Manifest manifest_;
  int64_t base_version_ = 0;
  // Where the base's files are, and the name of its record.
  std::filesystem::path base_path_;
  std::string base_record_;
  // The number of a base that was deleted before its other files could be copied, or 0.
  int64_t deleted_base_ = 0;
  int64_t base_step_ = 0;
  // Whether the base holds all that the run had at `base_step_`.
  bool base_is_published_ = false;
  // Whether this run published the base, and did so in half precision.
  bool base_is_half_ = false;
  // The highest version that the run knows of and, if that is the base, the digests of its record
  // and manifest.
  int64_t newest_ = 0;
  std::map<std::filesystem::path, Digest> newest_files_;
};

}  // namespace kiln
