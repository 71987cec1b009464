#include <zlib.h>

#include <utility>

#include "core/errors/refusal.h"
#include "tests/core/image/photos.h"

namespace kiln::test {
namespace {

using std::string_literals::operator""s;

constexpr char kLikeClip[] = "shortest_edge: 224 filter: BICUBIC crop { height: 224 width: 224 }";

std::string BigEndian(uint32_t value) {
  std::string bytes;
  for (int shift = 24; shift >= 0; shift -= 8) bytes += static_cast<char>(value >> shift);
  return bytes;
}

std::string Chunk(const std::string& type, const std::string& data) {
  const std::string body = type + data;
  return BigEndian(data.size()) + body +
         BigEndian(crc32(0, reinterpret_cast<const Bytef*>(body.data()), body.size()));
}

// A black picture of one bit a pixel, which has the data of `rows` rows.
std::string BlackPng(uint32_t height, uint32_t width, size_t rows, bool interlaced = false) {
  const std::vector<Bytef> lines(rows * (1 + (size_t{width} + 7) / 8));
  std::string stream(compressBound(lines.size()), 0);
  uLongf length = stream.size();
  compress(reinterpret_cast<Bytef*>(stream.data()), &length, lines.data(), lines.size());
  return "\x89PNG\r\n\x1a\n" +
         Chunk("IHDR",
               BigEndian(width) + BigEndian(height) + "\1\0\0\0"s + static_cast<char>(interlaced)) +
         Chunk("IDAT", stream.substr(0, length)) + Chunk("IEND", "");
}

// The photo `name`, with another size in the header that starts with `marker`.
std::string Restated(const std::string& name, const char* marker, uint32_t height, uint32_t width) {
  std::string file = Photo(name);
  return file.replace(file.find(marker) + 5, 4, BigEndian(height << 16 | width));
}

TEST(PreprocessorTest, NamesTheFieldThatIsWrong) {
  for (const auto& [text, message] : std::vector<std::pair<std::string, std::string>>{
           {"size { height: 2 width: 2 }", "size needs a filter"},
           {"shortest_edge: 2 filter: 17", "shortest_edge needs a filter"},
           {"size { height: 2 } filter: BOX", "size.width must be from 1 to 65536, but is 0"},
           {"shortest_edge: -1 filter: BOX", "shortest_edge must be from 1"},
           {"crop { height: 65537 width: 2 }", "crop.height must be from 1"},
           {"color: 9", "color must be"},
           {"rescale: 0", "rescale must be"},
           {"rescale: 1e300", "turn the byte 1 into inf"},
           {"mean: [1, 2]", "mean must have one number or three, but has 2"},
           {"color: GREY std: [1, 2, 3]", "std must have one number for GREY, but has 3"},
           {"mean: nan", "mean must be finite"},
           {"std: [1, 0, 1]", "std must not have a 0"}}) {
    EXPECT_THAT(Preprocessor(text).status(), IsInvalid(message));
  }
}

TEST(PreprocessorTest, TheSizeIsFixedByACropOrASize) {
  const std::string size = "size { height: 2 width: 3 } filter: BOX ";
  EXPECT_EQ(Must(Preprocessor(size)).fixed_size(), (ImageSize{2, 3}));
  EXPECT_EQ(Must(Preprocessor(size + "crop { height: 4 width: 5 }")).fixed_size(),
            (ImageSize{4, 5}));
  EXPECT_EQ(Must(Preprocessor("shortest_edge: 2 filter: BOX")).fixed_size(), std::nullopt);
}

TEST(PreprocessorTest, NamesAnotherFormat) {
  for (const auto& [file, name] : std::vector<std::pair<std::string, std::string>>{
           {"GIF89a", "GIF"},
           {"RIFF\x24\0\0\0WEBPVP8 "s, "WebP"},
           {"\0\0\0\30ftypheic"s, "HEIC"},
           {"\0\0\0\30ftypavif"s, "AVIF"},
           {"II*\0\10\0\0\0"s, "TIFF"},
           {"BM" + std::string(12, 1) + "\x28\0\0\0"s, "BMP"},
           {"<?xml version=\"1.0\"?>\n<svg>", "SVG"},
           {"P5\n9 6\n255\n", "PGM"},
           {"P6\n9 6\n255\n", "PPM"},
           {"%PDF-1.7", "PDF"},
           {"\xff\x0a", "JPEG XL"},
           {"\0\0\0\x0cjP  \r\n"s, "JPEG 2000"},
           {Photo("12_bit.jpg"), "12-bit JPEG"},
           {"\x89PNG\r\n\x1a\n" + Chunk("CgBI", "1234"), "CgBI"},
           {"/9j/4AAQSkZJRg", "base64"},
           {"data:image/png;base64,iVBORw0KGgo", "data: URL"},
           {"https://example.com/cat.jpg", "a URL, which the server never fetches"},
           {"BMW makes cars, and this is a text", "start with \"BMW makes cars"},
           {"", "no bytes"}}) {
    EXPECT_THAT(Preprocess(file), IsInvalid("expected a", name));
  }
}

TEST(PreprocessorTest, ChecksThePixelsFromTheHeaderAlone) {
  const ImagePreprocessor preprocessor = Must(Preprocessor(kLikeClip));
  const auto too_many = [](const char* size) {
    return Fails(absl::StatusCode::kResourceExhausted, size, "--max-image-pixels is");
  };
  for (const std::string& file : {Photo("sampled_2x2.jpg"), Photo("turned_1.png")}) {
    EXPECT_THAT(preprocessor.Inspect(file, 19 * 27).status(), IsOk());
    const absl::Status refused = preprocessor.Inspect(file, 19 * 27 - 1).status();
    EXPECT_THAT(refused, too_many("27 x 19"));
    EXPECT_EQ(RefusalReason(refused), "image_pixels");
  }
  EXPECT_THAT(Preprocess(Restated("sampled_2x2.jpg", "\xff\xc0", 65535, 65535)),
              too_many("65535 x 65535"));
  EXPECT_THAT(Preprocess(BlackPng(UINT32_MAX, UINT32_MAX, 0)), too_many("4294967295 x 4294967295"));
  EXPECT_THAT(
      Preprocess(BlackPng(1, 3000, 1), Must(Preprocessor("shortest_edge: 224 filter: BOX"))),
      too_many("once resized, the PNG has 672000 x 224"));
}

TEST(PreprocessorTest, AThinPhotoCostsOnlyWhatTheCropKeeps) {
  const ImagePreprocessor preprocessor = Must(Preprocessor(kLikeClip));
  for (const std::string& file : {BlackPng(1, 60'000, 1), BlackPng(60'000, 1, 60'000)}) {
    EXPECT_LT(Must(preprocessor.Inspect(file, kAnyPixels)).scratch_bytes, 4 << 20);
    EXPECT_EQ(Must(Preprocess(file, preprocessor)), std::vector<float>(3 * 224 * 224));
  }
  EXPECT_THAT(Preprocess(BlackPng(1, 100'000, 1), preprocessor), IsInvalid("22400000 x 224"));
  EXPECT_THAT(Preprocess(BlackPng(1, 1'000'001, 1)), IsInvalid("at most 1000000"));
}

TEST(PreprocessorTest, OnlyAFileInSeveralPassesIsHeldInMemory) {
  const ImagePreprocessor preprocessor = Must(Preprocessor(kLikeClip));
  const auto bytes = [&](const std::string& file) {
    return Must(preprocessor.Inspect(file, kAnyPixels)).scratch_bytes;
  };
  EXPECT_LT(bytes(Restated("sampled_2x2.jpg", "\xff\xc0", 3000, 4000)), 2 << 20);
  EXPECT_GT(bytes(Restated("progressive.jpg", "\xff\xc2", 3000, 4000)), 3000 * 4000 * 3);
  EXPECT_LT(bytes(BlackPng(3000, 4000, 0)), 2 << 20);
  EXPECT_GT(bytes(BlackPng(3000, 4000, 0, true)), 3000 * 4000 / 2);
}

TEST(PreprocessorTest, RefusesAJpegWithTooManyScans) {
  std::string file = Photo("progressive.jpg");
  const size_t last = file.rfind("\xff\xda");
  const std::string scan = file.substr(last, file.size() - 2 - last);
  for (int i = 0; i < 91; ++i) file.insert(last, scan);
  EXPECT_THAT(Preprocess(file), IsInvalid("101 scans", "at most 100"));
}

TEST(PreprocessorTest, ATruncatedFileIsRefusedUnlessItHasEveryPixel) {
  for (const char* name : {"sampled_2x2.jpg", "progressive.jpg", "arithmetic.jpg", "restarts.jpg",
                           "lossless.jpg", "rgb_8.png", "palette_4_interlaced.png"}) {
    const std::string file = Photo(name);
    const std::vector<float> whole = Must(Preprocess(file));
    for (size_t length = 0; length < file.size(); ++length) {
      SCOPED_TRACE(absl::StrCat(name, " cut to ", length));
      if (const auto input = Preprocess(file.substr(0, length)); input.ok()) {
        EXPECT_EQ(*input, whole);
      } else {
        EXPECT_THAT(input, IsInvalid(length < 8 ? "" : "truncated"));
      }
    }
  }
}

// Pillow gives these with grey or black in the place of what is missing.
TEST(PreprocessorTest, RefusesAFileThatEndsProperlyButLacksPixels) {
  for (const char* name : {"sampled_2x2.jpg", "progressive.jpg", "restarts.jpg"}) {
    std::string file = Photo(name);
    EXPECT_THAT(Preprocess(file.erase(file.size() - 22, 20)), IsInvalid("Corrupt JPEG")) << name;
  }
  EXPECT_THAT(Preprocess(BlackPng(10, 10, 9)), IsInvalid("truncated"));

  // A scan of the first component alone, in a frame that has three.
  std::string file = Photo("grayscale.jpg");
  const size_t frame = file.find("\xff\xc0");
  file.replace(frame + 2, 2, "\0\x11"s).replace(frame + 9, 4, "\3\1\x11\0\2\x11\0\3\x11\0"s);
  EXPECT_THAT(Preprocess(file), IsInvalid("has no scan"));
}

TEST(PreprocessorTest, RefusesAPngWhoseOrientationIsDamaged) {
  std::string file = Photo("xmp_compressed.png");
  file[file.size() - 20] ^= 1;
  EXPECT_THAT(Preprocess(file), IsInvalid("its XMP data does not inflate"));
}

TEST(PreprocessorTest, StopsAtOnceWhenTheResultIsNotWanted) {
  const ImagePreprocessor preprocessor =
      Must(Preprocessor("size { height: 600 width: 600 } filter: NEAREST"));
  std::vector<float> input(3 * 600 * 600);
  // The time goes to the resize, to libjpeg's scans, and to libpng's rows.
  for (const std::string& file :
       {Photo("sampled_2x2.jpg"), Restated("progressive.jpg", "\xff\xc2", 16, 40'000),
        BlackPng(2000, 2000, 2100, true)}) {
    int calls = 0;
    const auto proceed = [&] {
      ++calls;
      return absl::CancelledError("the caller left");
    };
    EXPECT_THAT(preprocessor.Run(file, input, proceed),
                Fails(absl::StatusCode::kCancelled, "the caller left"));
    EXPECT_EQ(calls, 1);
  }
}

}  // namespace
}  // namespace kiln::test
