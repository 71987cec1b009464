#include "client/cli/terminal/print.h"

#include <algorithm>
#include <iostream>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/errors/quote.h"
#include "google/protobuf/json/json.h"

namespace kiln {
namespace {

// A longer cell pushes the rest of its own row aside, and leaves the other rows alone.
constexpr size_t kWidestColumn = 56;

size_t Width(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace

void PrintTable(const std::vector<Row>& rows, std::ostream& out) {
  std::vector<size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i + 1 < row.size(); ++i) {
      widths[i] = std::max(widths[i], std::min(Width(row[i]), kWidestColumn));
    }
  }
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      line.append(row[i]).append(widths[i] - std::min(widths[i], Width(row[i])) + 2, ' ');
    }
    out << absl::StripTrailingAsciiWhitespace(line) << '\n';
  }
}

absl::StatusOr<std::string> MessageJson(const google::protobuf::Message& message, bool one_line) {
  google::protobuf::json::PrintOptions options;
  options.add_whitespace = !one_line;
  options.always_print_fields_with_no_presence = true;
  options.preserve_proto_field_names = true;
  options.unquote_int64_if_possible = true;
  std::string text;
  ABSL_RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(message, &text, options));
  return text;
}

absl::Status PrintJson(const google::protobuf::Message& message) {
  ABSL_ASSIGN_OR_RETURN(const std::string text, MessageJson(message));
  std::cout << text;
  return absl::OkStatus();
}

void Warn(std::string_view warning) {
  std::cerr << "kiln: warning: " << Printable(warning) << '\n';
}

std::string FormatBytes(uint64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  double size = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGTPE";
  while (size >= 1024) {
    size /= 1024;
    ++prefix;
  }
  return absl::StrFormat("%.1f %ciB", size, *prefix);
}

}  // namespace kiln
