#include "core/repository/loader.h"

#include <gtest/gtest.h>

#include <atomic>
#include <filesystem>
#include <random>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "tests/support/hosting.h"

namespace kiln::test {
namespace {

namespace fs = std::filesystem;
using enum absl::StatusCode;

class LoaderTest : public Hosting {
 protected:
  absl::Status Load() { return loader->Load(Name("m")); }

  absl::Status Pin(const std::vector<int64_t>& versions) {
    v1::Pin pin;
    for (const int64_t version : versions) pin.add_versions(version);
    return loader->Load(Name("m"), pin);
  }

  // A change is taken up by the second poll that sees it.
  void Settle() {
    loader->Poll();
    loader->Poll();
  }

  absl::StatusOr<ModelHandle> Find(std::optional<int64_t> version = std::nullopt) const {
    return repository.Find("m", version);
  }
};

TEST_F(LoaderTest, NewestVersionThatLoadsServes) {
  for (const char* version : {"m/1", "m/2", "m/10"}) PutModel(version);
  Put("m/10/model.safetensors", "cut");
  Start();
  EXPECT_TRUE(ready);
  EXPECT_EQ(States(), "10:FAILED 2:READY ");
  EXPECT_EQ(Must(Find())->version, 2);
  EXPECT_THAT(Find(10), Fails(kFailedPrecondition, "version 10 did not load", "safetensors"));
  EXPECT_THAT(Find(1), Fails(kNotFound, "no version 1 loaded; it serves 2"));
  EXPECT_THAT(repository.Find("n", std::nullopt), Fails(kNotFound, "the models are m"));
}

TEST_F(LoaderTest, ModelThatAwaitsItsTurnIsUnavailableInEveryVersion) {
  PutModel("m/1");
  Open();
  EXPECT_THAT(Find(), Fails(kUnavailable, "is loading"));
  EXPECT_THAT(Find(1), Fails(kUnavailable, "is loading"));
  EXPECT_FALSE(ready);
}

TEST_F(LoaderTest, BadModelStopsNoOtherButHoldsBackReadinessUntilItIsDealtWith) {
  PutModel("m/1");
  for (const char* name : {"a", "b", "c"}) Put(absl::StrCat(name, "/1/model.pbtxt"), "?");
  Start();
  EXPECT_EQ(States("a") + States("m"), "1:FAILED 1:READY ");
  PutModel("a/1");
  fs::remove_all(folder.path() / "b");
  Settle();
  EXPECT_FALSE(ready);
  EXPECT_THAT(loader->Unload(Name("c")), IsOk());
  EXPECT_TRUE(ready);
}

TEST_F(LoaderTest, EmptyRepositoryIsReadyButAMissingPinnedVersionIsNot) {
  Start();
  EXPECT_TRUE(ready);
  PutModel("m/1");
  Put("m/pin", "1 2");
  Start();
  EXPECT_EQ(States(), "2:FAILED 1:READY ");
  EXPECT_FALSE(ready);
}

TEST_F(LoaderTest, FailedReloadKeepsTheOldVersion) {
  PutModel("m/1");
  PutModel("m/2");
  Start();
  const uint64_t serial = Must(Find())->serial;
  Put("m/3/model.pbtxt", kNormManifest);
  EXPECT_THAT(Load(), Fails(kNotFound, "version 3 did not load", "model.safetensors"));
  Put("m/2/model.safetensors", "cut");
  EXPECT_FALSE(Load().ok());
  EXPECT_EQ(States(), "3:FAILED 2:READY! ");
  EXPECT_EQ(Must(Find())->serial, serial);
  PutModel("m/3");
  EXPECT_THAT(Load(), IsOk());
  EXPECT_EQ(States(), "3:READY ");
}

TEST_F(LoaderTest, VersionIsReadAgainOnlyIfItsFilesChanged) {
  PutModel("m/1");
  Start();
  const uint64_t serial = Must(Find())->serial;
  EXPECT_THAT(Load(), IsOk());
  EXPECT_EQ(Must(Find())->serial, serial);
  PutModel("m/1", 5);
  EXPECT_THAT(Load(), IsOk());
  EXPECT_NE(Must(Find())->serial, serial);
  EXPECT_THAT(loader->Load(Name("n")), Fails(kNotFound, "model \"n\""));
  EXPECT_EQ(States("n"), "");
}

TEST_F(LoaderTest, PinRollsBackAndOutlastsARestart) {
  PutModel("m/1");
  PutModel("m/2");
  Start();
  EXPECT_THAT(Pin({1}), IsOk());
  PutModel("m/3");
  Settle();
  EXPECT_EQ(States(), "1:READY ");
  Start();
  EXPECT_EQ(States(), "1:READY ");
  EXPECT_THAT(Pin({}), IsOk());
  EXPECT_EQ(States(), "3:READY ");
}

TEST_F(LoaderTest, PinThatDoesNotLoadOrCannotBeStoredChangesNothing) {
  PutModel("m/1");
  PutModel("m/2");
  Start();
  disk.failing = 1;
  EXPECT_THAT(Pin({1}), Fails(kResourceExhausted, "cannot store the pin"));
  EXPECT_EQ(States(), "2:READY ");
  EXPECT_THAT(Pin({0}), IsInvalid("positive"));
  EXPECT_THAT(Pin({1, 9}), Fails(kNotFound, "version 9"));
  EXPECT_EQ(States(), "9:FAILED 2:READY ");
  EXPECT_FALSE(fs::exists(folder.path() / "m/pin"));
}

TEST_F(LoaderTest, HalfWrittenPinDoesNotUndoARollback) {
  PutModel("m/1");
  PutModel("m/2");
  Put("m/pin", "1");
  Start();
  Put("m/pin", "");
  Settle();
  EXPECT_EQ(States(), "1:READY 0:FAILED ");
}

TEST_F(LoaderTest, VersionsThatLoadTogetherDoNotWaitForEachOtherToGo) {
  for (const char* version : {"m/1", "m/2", "m/3"}) PutModel(version);
  Put("m/pin", "all");
  Start();
  EXPECT_EQ(States(), "3:READY 2:READY 1:READY ");
  EXPECT_EQ(Must(Find())->version, 3);
}

TEST_F(LoaderTest, PollWaitsUntilAFolderHasStoppedChanging) {
  Start();
  Put("m/1/model.safetensors", NormFile(0));
  loader->Poll();
  Put("m/1/model.pbtxt", kNormManifest);
  loader->Poll();
  EXPECT_EQ(States(), "");
  loader->Poll();
  EXPECT_EQ(States(), "1:READY ");
  fs::remove_all(folder.path() / "m");
  loader->Poll();
  EXPECT_EQ(States(), "1:READY ");
  loader->Poll();
  EXPECT_EQ(States(), "");
}

TEST_F(LoaderTest, VersionWithoutAManifestNeverReplacesOneThatHasOne) {
  PutModel("m/1");
  Start();
  Put("m/2/model.safetensors", NormFile(0));
  EXPECT_THAT(Load(), Fails(kFailedPrecondition, "may not replace version 1"));
  Start();
  EXPECT_EQ(States(), "2:FAILED 1:READY ");
  fs::remove(folder.path() / "m/1/model.pbtxt");
  Settle();
  EXPECT_EQ(States(), "2:FAILED 1:READY! ");
  EXPECT_FALSE(Must(Find())->record.has_value());
}

TEST_F(LoaderTest, KubernetesVolumeIsFollowedThroughItsLinks) {
  PutModel("m/..first");
  fs::create_symlink("..first", folder.path() / "m/..data");
  for (const std::string file : {"model.pbtxt", "model.safetensors"}) {
    fs::create_symlink("..data/" + file, folder.path() / "m" / file);
  }
  Start();
  const uint64_t serial = Must(Find(1))->serial;
  PutModel("m/..second");
  fs::create_symlink("..second", folder.path() / "m/..data_tmp");
  fs::rename(folder.path() / "m/..data_tmp", folder.path() / "m/..data");
  Settle();
  EXPECT_NE(Must(Find(1))->serial, serial);
}

TEST_F(LoaderTest, UnloadedModelStaysSoUntilItIsLoaded) {
  PutModel("m/1");
  Start();
  EXPECT_THAT(loader->Unload(Name("m")), IsOk());
  PutModel("m/2");
  Settle();
  EXPECT_THAT(Find(), Fails(kNotFound, "has been unloaded"));
  EXPECT_THAT(Load(), IsOk());
  EXPECT_EQ(States(), "2:READY ");
  EXPECT_THAT(loader->Unload(Name("n")), Fails(kNotFound, "no model \"n\""));
}

TEST_F(LoaderTest, ModelsShareOneBudgetThatUnloadingGivesBack) {
  limits.record.bytes = 120'000;
  for (const char* file : {"a/w.safetensors", "m/w.safetensors"}) Put(file, NormFile(0, 10'000));
  Start();
  EXPECT_EQ(States("a") + States("m"), "1:READY 1:FAILED ");
  EXPECT_THAT(Load(), Fails(kResourceExhausted, "--max-model-bytes", "its 120000"));
  EXPECT_THAT(loader->Unload(Name("a")), IsOk());
  EXPECT_EQ(repository.SettledBytes(), 0);
  EXPECT_THAT(Load(), IsOk());
}

TEST_F(LoaderTest, HandleKeepsItsModelAndItsLastHolderDoesNotDestroyIt) {
  std::thread::id destroyer;
  auto served = std::make_unique<ModelVersion>();
  served->record = Must(
      MakeRecord({{"w", Tensor({DType::kFp32, {0}}, Buffer(nullptr, [&](std::byte* /*unused*/) {
                                 destroyer = std::this_thread::get_id();
                               }))}}));
  repository.Publish(Name("m"), {{1, {repository.Adopt(std::move(served))}}});
  ModelHandle handle = Must(Find());
  repository.Publish(Name("m"), {});
  EXPECT_EQ(repository.SettledBytes(1), handle->bytes());
  handle = nullptr;
  EXPECT_EQ(repository.SettledBytes(), 0);
  EXPECT_TRUE(destroyer != std::thread::id() && destroyer != std::this_thread::get_id());
}

TEST_F(LoaderTest, RandomChangesNeverLeaveCallersWithoutTheNewestGoodVersion) {
  PutModel("m/1");
  Start();
  std::set<int64_t> good = {1};
  const std::jthread caller([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      ASSERT_THAT(Find(), IsOk());
      std::this_thread::yield();
    }
  });
  std::mt19937 random(1);
  for (int step = 0; step < 150; ++step) {
    const int64_t version = 2 + random() % 6;
    const std::string path = absl::StrCat("m/", version);
    if (random() % 2 == 0) {
      fs::remove_all(folder.path() / path);
      good.erase(version);
    } else if (random() % 2 == 0) {
      PutModel(path);
      good.insert(version);
    } else if (!good.contains(version)) {
      Put(path + "/model.pbtxt", "format: 1 cut");
    }
    const int64_t before = Must(Find())->version;
    const bool loaded = Load().ok();
    // After a failure, what served is not given up for anything older.
    ASSERT_EQ(Must(Find())->version, loaded ? *good.rbegin() : std::max(before, *good.rbegin()))
        << "step " << step << ": " << States();
  }
}

}  // namespace
}  // namespace kiln::test
