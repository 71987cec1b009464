#include "kiln/tensors.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"

namespace kiln {

v1::Tensor ViewTensor(std::string name, v1::DataType dtype, const std::vector<int64_t>& shape,
                      std::span<const std::byte> bytes, std::shared_ptr<const void> owner) {
  v1::Tensor tensor;
  tensor.set_name(std::move(name));
  tensor.set_dtype(dtype);
  tensor.mutable_shape()->Assign(shape.begin(), shape.end());
  tensor.set_data(absl::MakeCordFromExternal(
      {reinterpret_cast<const char*>(bytes.data()), bytes.size()}, [owner = std::move(owner)] {}));
  return tensor;
}

absl::Status ReadTensor(const v1::Tensor& tensor, v1::DataType dtype, std::span<std::byte> target) {
  if (tensor.dtype() != dtype) {
    return absl::InvalidArgumentError(absl::StrCat(tensor.name(), " is ",
                                                   v1::DataType_Name(tensor.dtype()),
                                                   ", but was read as ", v1::DataType_Name(dtype)));
  }
  if (tensor.data().size() != target.size()) {
    return absl::InvalidArgumentError(absl::StrCat(tensor.name(), " has ", tensor.data().size(),
                                                   " bytes, but was read into ", target.size()));
  }
  char* next = reinterpret_cast<char*>(target.data());
  for (std::string_view chunk : tensor.data().Chunks()) next = std::ranges::copy(chunk, next).out;
  return absl::OkStatus();
}

}  // namespace kiln
