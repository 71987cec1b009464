// Finds out what a mask over attention's scores [batch, heads, queries, keys] hides.

#pragma once

#include <optional>
#include <string_view>

#include "core/passes/rewriter.h"

namespace kiln {

struct ScoreMask {
  enum Kind {
    // It hides the keys after each query, and no others.
    kCausal,
    // `value` is [batch, keys].
    kPad,
    kKeep,
    // `value` is [batch, queries, keys].
    kAny,
  };

  Kind kind;
  int value = Rewriter::kRefused;
};

// `mask` broadcasts to `scores`, which are the sizes of four axes or, for one head, of three.
// Nothing if it may differ between heads. A kAny mask that has to be made takes its sizes from
// `query` and `key`, which are [batch, length, width].
std::optional<ScoreMask> ReadScoreMask(Rewriter& rewriter, int mask, const Shape& scores, int query,
                                       int key);

}  // namespace kiln
