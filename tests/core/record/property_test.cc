#include <rapidcheck.h>

#include "absl/strings/str_join.h"
#include "tests/core/record/samples.h"
#include "tests/fuzz/round_trip.h"
#include "tests/support/records.h"

namespace kiln::test {
namespace {

// From 0 up to, but not including, `count`.
size_t Pick(size_t count) { return *rc::gen::resize(100, rc::gen::inRange<size_t>(0, count)); }

std::string AnyParameter() {
  constexpr std::pair<std::string_view, size_t> kTypes[] = {
      {R"("F64")", 8},  {R"("F32")", 4},         {R"("Flex32")", 4}, {R"("F16")", 2},
      {R"("BF16")", 2}, {R"("I64")", 8},         {R"("I32")", 4},    {R"("I16")", 2},
      {R"("I8")", 1},   {R"("U64")", 8},         {R"("U32")", 4},    {R"("U16")", 2},
      {R"("U8")", 1},   {R"({"Bool":"U32"})", 4}};
  auto [dtype, size] = kTypes[Pick(std::size(kTypes))];
  std::vector<size_t> shape(Pick(4));
  for (size_t& length : shape) size *= length = Pick(4);
  std::vector<size_t> bytes(size);
  for (size_t& byte : bytes) byte = Pick(256);
  return absl::StrCat(R"({"id":"trsc3m1vrr008","param":{"bytes":[)", absl::StrJoin(bytes, ","),
                      R"(],"shape":[)", absl::StrJoin(shape, ","), R"(],"dtype":)", dtype, "}}");
}

// The JSON of a module, a Vec, a parameter, a constant or a scalar.
std::string AnyNode(int depth) {
  constexpr std::string_view kLeaves[] = {"null", "null", "7", "-7", "0.5", "true", R"("text")"};
  constexpr std::string_view kKeys[] = {"weight", "é \\\"\\n", "0", "layers"};
  const size_t kind = Pick(depth == 0 ? 2 : 4);
  if (kind == 0) return std::string(kLeaves[Pick(std::size(kLeaves))]);
  if (kind == 1) return AnyParameter();
  const bool is_map = kind == 2;
  std::vector<std::string> children(Pick(std::size(kKeys) + 1));
  for (size_t i = 0; i < children.size(); ++i) {
    children[i] = (is_map ? absl::StrCat("\"", kKeys[i], "\":") : "") + AnyNode(depth - 1);
  }
  return absl::StrCat(is_map ? "{" : "[", absl::StrJoin(children, ","), is_map ? "}" : "]");
}

TEST(Property, AnyRecordSurvivesEveryFormat) {
  EXPECT_TRUE(rc::check([] {
    const Record record =
        Must(ParseRecord(JsonRecord(absl::StrCat("[", AnyNode(3), ",", AnyNode(3), "]"))));
    const auto through = [](const Record& source, RecordFormat format) {
      return Must(ParseRecord(Must(SerializeRecord(source, {format, Pick(2) == 0}))));
    };
    for (const RecordFormat format : {RecordFormat::kNamedMessagePack, RecordFormat::kJson,
                                      RecordFormat::kBurnpack, RecordFormat::kSafetensors}) {
      const Record result = through(record, format);
      RC_ASSERT_FALSE(Contents(result, true) != Contents(record, true));
    }
    const WriteOptions plain{RecordFormat::kNamedMessagePack};
    const Record detour = through(through(record, RecordFormat::kJson), RecordFormat::kJson);
    RC_ASSERT(Must(SerializeRecord(detour, plain)) == Must(SerializeRecord(record, plain)));
  }));
}

void Mutate(std::string& file) {
  const size_t at = Pick(file.size());
  switch (Pick(4)) {
    case 0:
      file[at] = static_cast<char>(Pick(256));
      break;
    case 1:
      file[at] = static_cast<char>(file[at] ^ 1 << Pick(8));
      break;
    case 2:
      file.erase(at, Pick(16));
      break;
    default:
      file.insert(at, file.substr(Pick(file.size()), Pick(64)));
  }
}

TEST(Property, ADamagedFileIsRefusedOrSurvivesEveryWriter) {
  std::vector<std::string> files;
  for (const std::string& name : BurnNames()) {
    if (!name.ends_with(".gz")) files.push_back(BurnBytes(name));
  }
  EXPECT_TRUE(rc::check([&] {
    for (int trial = 0; trial < 30; ++trial) {
      std::string file = files[Pick(files.size())];
      for (size_t count = 1 + Pick(3); count > 0; --count) Mutate(file);
      RC_ASSERT(CheckContent(file, {}).ToString() == "OK");
    }
  }));
}

}  // namespace
}  // namespace kiln::test
