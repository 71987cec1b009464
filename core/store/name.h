// The name of a model.

#pragma once

#include <compare>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "core/errors/quote.h"

namespace kiln {

// Fails unless `text` is a plain name: one path component, not hidden, in printable UTF-8.
absl::Status CheckPlainName(std::string_view text);

// A plain name. It is the only form in which a caller's text becomes part of a path.
class ModelName {
 public:
  static absl::StatusOr<ModelName> Parse(std::string_view text);

  const std::string& text() const { return text_; }

  friend auto operator<=>(const ModelName&, const ModelName&) = default;

  // In quotes.
  template <typename Sink>
  friend void AbslStringify(Sink& sink, const ModelName& name) {
    sink.Append(Quoted(name.text_));
  }

 private:
  explicit ModelName(std::string_view text) : text_(text) {}

  std::string text_;
};

}  // namespace kiln
