#include "core/repository/transfer.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/store/staging.h"
#include "tests/support/hosting.h"

namespace kiln::test {
namespace {

namespace fs = std::filesystem;
using enum absl::StatusCode;

class TransferTest : public Hosting {
 protected:
  TransferTest() {
    header.set_model("m");
    Add("model.pbtxt", kNormManifest);
    Add("model.safetensors", NormFile(7));
  }

  void Add(std::string_view name, std::string_view content) {
    v1::VersionFiles::File& file = *header.add_files();
    file.set_name(name);
    file.set_size(content.size());
    bytes += content;
  }

  // In pieces that do not end where the files do.
  absl::StatusOr<v1::UploadResponse> Upload() {
    std::string_view rest = bytes;
    return loader->Upload(header, [&]() -> absl::StatusOr<std::string_view> {
      if (rest.empty() && !ending.ok()) return ending;
      const std::string_view piece = rest.substr(0, 100);
      rest.remove_prefix(piece.size());
      return piece;
    });
  }

  std::set<fs::path> OnDisk() const {
    return {fs::recursive_directory_iterator(folder.path()), fs::recursive_directory_iterator()};
  }

  v1::VersionFiles header;
  std::string bytes;
  absl::Status ending;
};

TEST_F(TransferTest, UploadServesAtOnceAndAfterARestart) {
  Start();
  EXPECT_EQ(Must(Upload()).version(), 1);
  const v1::UploadResponse second = Must(Upload());
  EXPECT_TRUE(second.version() == 2 && second.serving());
  EXPECT_EQ(States(), "2:READY ");
  EXPECT_EQ(OnDisk().size(), 7);
  Start();
  EXPECT_EQ(States(), "2:READY ");
}

TEST_F(TransferTest, UploadIsStoredButDoesNotServeAgainstAPin) {
  PutModel("m/1");
  Put("m/pin", "1");
  Open();
  EXPECT_FALSE(Must(Upload()).serving());
  EXPECT_EQ(States(), "1:READY ");
  EXPECT_EQ(ReadBytes(folder.path() / "m/2/model.safetensors"), NormFile(7));
}

TEST_F(TransferTest, BadHeaderIsRefusedBeforeAnythingIsWritten) {
  PutModel("m/1");
  Start();
  const v1::VersionFiles good = header;
  const auto upload = [&] {
    absl::Status status = Upload().status();
    header = good;
    return status;
  };
  header.set_model("../m");
  EXPECT_THAT(upload(), IsInvalid("cannot be a name"));
  header.mutable_files(0)->set_name("../1/model.pbtxt");
  EXPECT_THAT(upload(), IsInvalid("cannot be a name"));
  header.mutable_files(1)->set_name("model.pbtxt");
  EXPECT_THAT(upload(), IsInvalid("comes twice"));
  header.mutable_files(1)->set_size(-1);
  EXPECT_THAT(upload(), Fails(kResourceExhausted, "--max-model-bytes"));
  header.clear_files();
  EXPECT_THAT(upload(), IsInvalid("1 to 10000 files"));
  header.set_version(0);
  EXPECT_THAT(upload(), IsInvalid("positive"));
  header.set_version(1);
  EXPECT_THAT(upload(), Fails(kAlreadyExists, "version 1"));
  EXPECT_EQ(disk.calls, 0);
}

TEST_F(TransferTest, InterruptedOrCorruptUploadLeavesNothing) {
  Start();
  bytes += "!";
  EXPECT_THAT(Upload(), IsInvalid("more bytes"));
  bytes.resize(bytes.size() - 2);
  EXPECT_THAT(Upload(), IsInvalid("model.safetensors: the upload ends after"));
  ending = absl::CancelledError("gone");
  EXPECT_THAT(Upload(), Fails(kCancelled));
  ending = absl::OkStatus();
  bytes = "?" + bytes;
  const absl::Status corrupt = Upload().status();
  EXPECT_TRUE(corrupt.message().starts_with("model.pbtxt: line 1")) << corrupt;
  EXPECT_TRUE(OnDisk().empty());
  EXPECT_EQ(States(), "");
}

TEST_F(TransferTest, UploadWithoutAManifestMayNotFollowOneWithOne) {
  PutModel("m/1");
  Start();
  header.mutable_files(0)->set_name("notes.txt");
  EXPECT_THAT(Upload(), Fails(kFailedPrecondition, "may not replace version 1"));
  EXPECT_FALSE(fs::exists(folder.path() / "m/2"));
}

TEST_F(TransferTest, DiskFailureAtAnyStepLeavesNothing) {
  Start();
  // The first makes the model's folder, and the second goes into it.
  for (const int version : {1, 2}) {
    const std::set<fs::path> before = OnDisk();
    for (disk.failing = 1;; ++disk.failing) {
      disk.calls = 0;
      if (Upload().ok()) break;
      ASSERT_TRUE(OnDisk() == before) << "version " << version << ", call " << disk.failing;
    }
    EXPECT_EQ(disk.calls, disk.failing - 1) << "a failure was passed over";
    EXPECT_EQ(States(), absl::StrCat(version, ":READY "));
  }
}

TEST_F(TransferTest, NumberThatAnotherReplicaTakesMeanwhileIsSkipped) {
  Start();
  for (const auto& race : {std::pair{"m", "m/1"}, {"m/3", "m/3"}}) {
    disk.before_rename = [&](const fs::path& to) {
      if (to == folder.path() / race.first) PutModel(race.second, 99);
    };
    const int64_t version = Must(Upload()).version();
    EXPECT_EQ(absl::StrCat("m/", version - 1), race.second);
    EXPECT_EQ(ReadBytes(folder.path() / race.second / "model.safetensors"), NormFile(99));
  }
  EXPECT_EQ(States(), "4:READY ");
}

TEST_F(TransferTest, StartRemovesAbandonedUploadsButNotAnotherReplicas) {
  PutModel("m/1");
  const auto live = Must(Staging::Create(folder.path() / "m", disk));
  const std::set<fs::path> before = OnDisk();
  Put(".upload-abcdef/version/model.pbtxt", "");
  Put("m/.upload-abcdef/lock", "");
  Start();
  EXPECT_TRUE(OnDisk() == before);
}

TEST_F(TransferTest, ExportGivesWhatWasUploadedUnlessItHasChanged) {
  Start();
  header.set_version(5);
  Must(Upload());
  const Export files = Must(Export::Of(*Must(repository.Find("m", 5)), /*subfolders=*/true));
  std::string sent;
  const auto collect = [&](std::string_view piece) {
    sent += piece;
    return absl::OkStatus();
  };
  EXPECT_THAT(files.Send(collect), IsOk());
  EXPECT_EQ(files.header().SerializeAsString(), header.SerializeAsString());
  EXPECT_EQ(sent, bytes);
  for (const std::string& other : {NormFile(8), NormFile(7, 1), NormFile(7, 3)}) {
    Put("m/5/model.safetensors", other);
    EXPECT_THAT(files.Send(collect), Fails(kFailedPrecondition, "safetensors has changed"));
  }
}

}  // namespace
}  // namespace kiln::test
