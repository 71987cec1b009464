// Fuzzes the JPEG and PNG decoders and the resize. A file that they accept must fill all its
// floats.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <string_view>
#include <vector>

#include "core/image/preprocessor.h"

namespace {

// The file's length chooses the settings, so that a seed can be a plain picture.
kiln::v1::ImageModel ChooseModel(size_t seed) {
  using kiln::v1::ImageModel;
  uint64_t choices = (seed + 1) * 0x9e3779b97f4a7c15;
  const auto choose = [&](int count) {
    const int choice = choices % count;
    choices /= count;
    return choice;
  };
  const auto choose_size = [&](ImageModel::Size* size) {
    size->set_height(1 + choose(40));
    size->set_width(1 + choose(40));
  };
  ImageModel model;
  model.set_color(static_cast<ImageModel::Color>(choose(ImageModel::Color_ARRAYSIZE)));
  model.set_filter(static_cast<ImageModel::Filter>(1 + choose(ImageModel::Filter_MAX)));
  model.set_channels_last(choose(2) == 1);
  model.set_round_crop(choose(2) == 1);
  const int resize = choose(3);
  if (resize == 1) choose_size(model.mutable_size());
  if (resize == 2) model.set_shortest_edge(1 + choose(40));
  if (choose(2) == 1) choose_size(model.mutable_crop());
  return model;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view file(reinterpret_cast<const char*>(data), size);
  const auto preprocessor = kiln::ImagePreprocessor::Create(ChooseModel(size));
  if (!preprocessor.ok()) std::abort();
  const absl::StatusOr<kiln::ImageInfo> info = preprocessor->Inspect(file, 1 << 18);
  if (!info.ok()) return 0;
  std::vector<float> input(info->floats, NAN);
  const absl::Status status = preprocessor->Run(file, input, absl::OkStatus);
  if (absl::IsInvalidArgument(status)) return 0;
  if (!status.ok() || std::ranges::any_of(input, [](float x) { return std::isnan(x); })) {
    std::abort();
  }
  return 0;
}
