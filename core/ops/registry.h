// Every op that Kiln runs. Thread-safe, once main() has begun.

#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "core/ops/op.h"
#include "kiln/v1/op.pb.h"

namespace kiln {

// Defining one at namespace scope, in any file under core/ops, is what adds an op:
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

// The same without those checks. For an op that has no definition, every member is at its default.
const OpDefinition& DefinitionOf(const v1::Op& op);

// The message in the field that is set, for ops that share one type of message.
const google::protobuf::Message& AttributesOf(const v1::Op& op);

template <typename Message>
const Message& AttributesAs(const v1::Op& op) {
  return google::protobuf::DownCastMessage<Message>(AttributesOf(op));
}

// The name of the field that is set, such as "layer_norm"; empty if none is. Never dangles.
std::string_view OpName(const v1::Op& op);

}  // namespace kiln
