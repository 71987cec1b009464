// Every op that Kiln runs. Thread-safe, once main() has begun.

#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "core/ops/op.h"
#include "kiln/v1/op.pb.h"

namespace kiln {

// To add an op, define a RegisteredOp at namespace scope in any file under core/ops:
//
//   const RegisteredOp kRelu(v1::Op::kRelu, {.ports = ..., .infer = ..., ...});
class RegisteredOp {
 public:
  RegisteredOp(v1::Op::KindCase kind, const OpDefinition& definition);
  RegisteredOp(const RegisteredOp&) = delete;
  RegisteredOp& operator=(const RegisteredOp&) = delete;

 private:
  const OpDefinition definition_;
};

// The definition of `op`. An op, attribute or enum value from a newer Kiln is UNIMPLEMENTED, since
// running without it would give plausible, wrong numbers.
absl::StatusOr<const OpDefinition*> FindOp(const v1::Op& op);

// Like FindOp(), but without its checks. For an op that has no definition, returns an OpDefinition
// with every member at its default.
const OpDefinition& DefinitionOf(const v1::Op& op);

// The attributes message in whichever field of `op` is set. For ops that share a message type.
const google::protobuf::Message& AttributesOf(const v1::Op& op);
google::protobuf::Message* MutableAttributesOf(v1::Op& op);

template <typename Message>
const Message& AttributesAs(const v1::Op& op) {
  return google::protobuf::DownCastMessage<Message>(AttributesOf(op));
}

// The name of the field that is set, such as "layer_norm", or empty if none is. The string is valid
// for the life of the process.
std::string_view OpName(const v1::Op& op);

}  // namespace kiln
