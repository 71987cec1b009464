// Compares the floats, bit for bit, with those that tests/oracles/make_photos.py recorded.

#include <google/protobuf/util/json_util.h>
#include <hwy/targets.h>
#include <zlib.h>

#include <array>
#include <nlohmann/json.hpp>

#include "tests/core/image/photos.h"

namespace kiln::test {
namespace {

nlohmann::json ReadRecording() {
  gzFile file = gzopen(SourcePath("tests/data/photos/cases.json.gz").c_str(), "rb");
  std::string text;
  std::array<char, 1 << 14> buffer;
  for (int count = 0; (count = gzread(file, buffer.data(), buffer.size())) > 0;) {
    text.append(buffer.data(), count);
  }
  gzclose(file);
  return nlohmann::json::parse(text);
}

void CompareWithPillow() {
  const nlohmann::json recording = ReadRecording();
  ASSERT_GT(recording["cases"].size(), 1000);
  for (const nlohmann::json& expected : recording["cases"]) {
    const std::string settings = recording["models"][expected["model"].get<int>()].dump();
    SCOPED_TRACE(expected["file"].dump() + " " + settings);
    v1::ImageModel model;
    ASSERT_THAT(google::protobuf::util::JsonStringToMessage(settings, &model), IsOk());
    const ImagePreprocessor preprocessor = Must(ImagePreprocessor::Create(model));
    const std::string file = Photo(expected["file"]);

    const absl::StatusOr<std::vector<float>> input = Preprocess(file, preprocessor);
    if (!expected.contains("crc")) {
      EXPECT_THAT(input, IsInvalid());
      continue;
    }
    ASSERT_THAT(input.status(), IsOk());
    const ImageInfo info = Must(preprocessor.Inspect(file, kAnyPixels));
    EXPECT_EQ(nlohmann::json({info.size.height, info.size.width}), expected["size"]);
    EXPECT_EQ(nlohmann::json({info.result.height, info.result.width}), expected["result"]);
    EXPECT_EQ(crc32(0, reinterpret_cast<const Bytef*>(input->data()), info.floats * sizeof(float)),
              expected["crc"].get<uint32_t>());
  }
}

TEST(PillowTest, EveryPhotoGivesPillowsFloatsOrIsRefusedAsByPillow) { CompareWithPillow(); }

TEST(PillowTest, ACpuWithoutAvx2GivesTheSame) {
  hwy::SetSupportedTargetsForTest(HWY_SSE2);
  CompareWithPillow();
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace
}  // namespace kiln::test
