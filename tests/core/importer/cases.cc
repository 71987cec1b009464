#include "tests/core/importer/cases.h"

#include <zlib.h>

#include <cstdint>
#include <stdexcept>
#include <string_view>

#include "absl/strings/strip.h"
#include "client/cli/values/npy.h"
#include "core/record/input.h"
#include "tests/support/files.h"
#include "tests/support/status.h"

namespace kiln::test {
namespace {

// Unzips the deflate stream at the start of `zipped`, and removes it from there.
std::string TakeDeflated(std::string_view& zipped) {
  std::string content(1 << 20, '\0');
  z_stream stream = {};
  stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(zipped.data()));
  stream.avail_in = zipped.size();
  stream.next_out = reinterpret_cast<Bytef*>(content.data());
  stream.avail_out = content.size();
  inflateInit2(&stream, -MAX_WBITS);
  const int result = inflate(&stream, Z_FINISH);
  inflateEnd(&stream);
  if (result != Z_STREAM_END) throw std::runtime_error("expected a deflated array of up to 1 MiB");
  zipped.remove_prefix(stream.total_in);
  content.resize(stream.total_out);
  return content;
}

}  // namespace

Case ReadCase(const std::filesystem::path& folder) {
  const std::string file = ReadBytes(folder / "case.npz");
  Case arrays;
  // Each member of a zip file has a header of 30 bytes, a name, extra fields, and then its data.
  for (std::string_view rest = file; rest.starts_with("PK\3\4");) {
    const auto name_size = LoadLittleEndian<uint16_t>(rest.substr(26));
    const auto extra_size = LoadLittleEndian<uint16_t>(rest.substr(28));
    std::string_view name = absl::StripSuffix(rest.substr(30, name_size), ".npy");
    rest.remove_prefix(30 + name_size + extra_size);
    Arrays& side = absl::ConsumePrefix(&name, "expected ") ? arrays.expected : arrays.inputs;
    side.emplace(name, Must(ParseNpy(TakeDeflated(rest))));
  }
  if (arrays.expected.empty()) throw std::runtime_error("no expected output in " + folder.native());
  return arrays;
}

}  // namespace kiln::test
