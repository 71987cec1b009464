// A repository on disk, and the runtime that serves it.

#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/base/log_severity.h"
#include "absl/log/globals.h"
#include "absl/strings/str_cat.h"
#include "core/repository/loader.h"
#include "tests/support/files.h"
#include "tests/support/models.h"

namespace kiln::test {

// Fails the call whose number is `failing`, as a full disk does.
struct FaultyDisk final : Disk {
  ssize_t Write(int descriptor, std::string_view bytes) override {
    return Fail() ? -1 : Disk::Write(descriptor, bytes);
  }
  int Sync(int descriptor) override { return Fail() ? -1 : Disk::Sync(descriptor); }
  int Rename(const std::filesystem::path& from, const std::filesystem::path& to,
             bool replace) override {
    before_rename(to);
    return Fail() ? -1 : Disk::Rename(from, to, replace);
  }

  bool Fail() {
    errno = ENOSPC;
    return ++calls == failing;
  }

  int calls = 0;
  int failing = 0;
  std::function<void(const std::filesystem::path&)> before_rename = [](const auto&) {};
};

class Hosting : public testing::Test {
 protected:
  Hosting() { absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal); }

  static ModelName Name(std::string_view text) { return Must(ModelName::Parse(text)); }

  // By a rename, so that it differs from the file before it within one tick of the disk's clock.
  void Put(const std::string& file, std::string_view content) {
    std::filesystem::create_directories((folder.path() / file).parent_path());
    std::filesystem::rename(folder.Write(".draft", content), folder.path() / file);
  }

  // `version` is "NAME/NUMBER".
  void PutModel(const std::string& version, double beta = 0) {
    Put(version + "/model.safetensors", NormFile(beta));
    Put(version + "/model.pbtxt", kNormManifest);
  }

  void Open() { loader = Must(Loader::Open(folder.path(), repository, caches, limits, options)); }

  // As a new process would.
  void Start() {
    for (const auto& model : repository.List()) repository.Publish(Name(model.first), {});
    ready = false;
    Open();
    loader->LoadAll();
  }

  // "3:FAILED 2:READY ". A version that serves in spite of an error is "READY!".
  std::string States(std::string_view name = "m") const {
    std::string text;
    for (const auto& [version, entry] : repository.List(name)) {
      absl::StrAppend(&text, version, ":", v1::ModelSummary::State_Name(entry.state()),
                      entry.model != nullptr && !entry.error.ok() ? "! " : " ");
    }
    return text;
  }

  TemporaryFolder folder;
  FaultyDisk disk;
  Limits limits{1 << 30};
  Caches caches{limits};
  // So that counts of memory are exact, and waiting for a model that will not go is a hang.
  Repository repository{caches, absl::InfiniteDuration()};
  std::unique_ptr<Loader> loader;
  bool ready = false;
  // With such patience, a poll has ended its loads when it returns.
  Loader::Options options{
      .on_complete = [this] { ready = true; }, .patience = absl::Hours(1), .disk = &disk};
};

}  // namespace kiln::test
