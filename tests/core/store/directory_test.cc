#include "core/store/directory.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/store/pin.h"
#include "tests/support/files.h"
#include "tests/support/models.h"

namespace kiln::test {
namespace {

namespace fs = std::filesystem;
using enum absl::StatusCode;

// "a:2 a:1 b:1 ", for what `--models path` finds among these records.
std::string Found(std::string_view path, const std::vector<std::string>& records) {
  const TemporaryFolder folder;
  for (const std::string& record : records) folder.Write(record, NormFile(0));
  const ModelDirectory directory = Must(ModelDirectory::Open(folder.path() / path));
  std::string text;
  for (const ModelName& name : Must(directory.Names())) {
    for (const auto& version : Must(FindVersions(Must(directory.Place(name))))) {
      absl::StrAppend(&text, name.text(), ":", version.first, " ");
    }
  }
  return text;
}

TEST(LayoutTest, PathMayBeARepositoryAModelOrARecord) {
  const std::vector<std::string> records = {"r/a/2/m", "r/a/10/m", "r/b/v0.1.mpk.gz"};
  EXPECT_EQ(Found("r", records), "a:10 a:2 b:1 ");
  EXPECT_EQ(Found("r/a", records), "a:10 a:2 ");
  EXPECT_EQ(Found("r/b/", records), "b:1 ");
  EXPECT_EQ(Found("r/b/v0.1.mpk.gz", records), "v0.1:1 ");
  EXPECT_EQ(Found("b/model.pbtxt", {"b/model.pbtxt"}), "b:1 ");
}

TEST(LayoutTest, HiddenFoldersAndWhatIsNoVersionArePassedOver) {
  EXPECT_EQ(Found("r", {"r/a/1/m", "r/a/02/m", "r/a/0/m", "r/a/+3/m", "r/a/4.tmp/m", "r/..data/m",
                        "r/lost+found/m", "r/bad\nname/m"}),
            "a:1 ");
}

TEST(LayoutTest, LeftoverBesideVersionsDoesNotMakeThemModels) {
  EXPECT_EQ(Found("a", {"a/1/m", "a/2.tmp/m"}), "a:1 ");
  EXPECT_EQ(Found("a", {"a/1/m", "a/logs/.empty"}), "a:1 ");
  EXPECT_EQ(Found("r", {"r/2024/m", "r/b/m"}), "2024:1 b:1 ");
}

TEST(LayoutTest, LooseRecordStaysVersionOneBesideLaterVersions) {
  EXPECT_EQ(Found("a", {"a/m", "a/2/m"}), "a:2 a:1 ");
}

TEST(LayoutTest, OneModelsFolderHasNoPlaceForAnother) {
  const TemporaryFolder folder;
  const ModelDirectory directory =
      Must(ModelDirectory::Open(folder.Write("a.safetensors", NormFile(0))));
  EXPECT_THAT(directory.Place(Must(ModelName::Parse("b"))), Fails(kNotFound, "not a repository"));
  EXPECT_THAT(ModelDirectory::Open(folder.path() / "gone"), Fails(kNotFound, "gone"));
}

TEST(LayoutTest, FolderWithoutAManifestNeedsExactlyOneRecord) {
  const TemporaryFolder folder;
  folder.Write("config.json", "{}");
  folder.Write("README", "text");
  folder.Write("checkpoint/old.safetensors", NormFile(0));
  EXPECT_THAT(FindRecord(folder.path()), IsInvalid("no record", "README, config.json"));
  const fs::path cut_short = folder.Write("cut.mpk", "");
  EXPECT_EQ(Must(FindRecord(folder.path())), cut_short);
  const fs::path whole = folder.Write("weights", NormFile(0));
  EXPECT_EQ(Must(FindRecord(folder.path())), whole);
  folder.Write("other.safetensors", NormFile(0));
  EXPECT_THAT(FindRecord(folder.path()), IsInvalid("more than one", "other.safetensors, weights"));
}

TEST(LayoutTest, StampFollowsTheFilesButNotTheFolderOrThePin) {
  const TemporaryFolder folder;
  folder.Write("old/m", "abc");
  const size_t stamp = Stamp(folder.path() / "old");
  const fs::path version = folder.path() / "new";
  fs::rename(folder.path() / "old", version);
  folder.Write("new/pin", "1");
  EXPECT_EQ(Stamp(version), stamp);
  fs::rename(folder.Write("same size", "xyz"), version / "m");
  EXPECT_NE(Stamp(version), stamp);
}

TEST(ModelNameTest, OnlyPlainNamesBecomePaths) {
  const std::vector<std::string> refused = {
      "",   ".",    "..",         "../a",      "/a",   "a/b",
      ".a", "a\nb", "lost+found", {"a\0b", 3}, "\xff", std::string(256, 'a')};
  for (const std::string& name : refused) {
    EXPECT_THAT(ModelName::Parse(name), IsInvalid("cannot be a name")) << name;
  }
  for (const char* name : {"v0.17dev_lstm", "a b", "模型", "a..b", "7"}) {
    EXPECT_EQ(Must(ModelName::Parse(name)).text(), name);
  }
}

TEST(PinTest, IsReadHoweverAnEditorSavedIt) {
  const TemporaryFolder folder;
  folder.Write("pin", std::string("\xEF\xBB\xBF") + "3, 1\r\n");
  const v1::Pin pin = Must(ReadPin(folder.path()));
  EXPECT_EQ(std::vector(pin.versions().begin(), pin.versions().end()),
            (std::vector<int64_t>{3, 1}));
}

TEST(PinTest, DoubtfulFileIsAnErrorAndNotTheDefault) {
  const TemporaryFolder folder;
  for (const char* text : {"", "\n", "latest", "0", "-1", "all 2"}) {
    folder.Write("pin", text);
    EXPECT_THAT(ReadPin(folder.path()), IsInvalid("/pin: ")) << text;
  }
}

TEST(PinTest, DefaultIsWrittenByRemovingTheFile) {
  const TemporaryFolder folder;
  v1::Pin all;
  all.set_all(true);
  ASSERT_THAT(WritePin(all, folder.path(), Disk::Real()), IsOk());
  EXPECT_TRUE(Must(ReadPin(folder.path())).all());
  for (int i = 0; i < 2; ++i) EXPECT_THAT(WritePin({}, folder.path(), Disk::Real()), IsOk());
  EXPECT_TRUE(fs::is_empty(folder.path()));
  EXPECT_FALSE(Must(ReadPin(folder.path())).all());
}

}  // namespace
}  // namespace kiln::test
