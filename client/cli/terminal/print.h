// How the kiln command prints.

#pragma once

#include <cstdint>
#include <iostream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace google::protobuf {
class Message;
}

namespace kiln {

using Row = std::vector<std::string>;

// In aligned columns. A row's last cell runs on past its column.
void PrintTable(const std::vector<Row>& rows, std::ostream& out = std::cout);

// `message` as JSON, with the proto's own field names, and including fields at their defaults.
absl::StatusOr<std::string> MessageJson(const google::protobuf::Message& message,
                                        bool one_line = false);

// The same, on standard output.
absl::Status PrintJson(const google::protobuf::Message& message);

// One line on standard error.
void Warn(std::string_view warning);

// "1.5 MiB".
std::string FormatBytes(uint64_t bytes);

}  // namespace kiln
