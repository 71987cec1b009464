// The internal ops that take a batch's padding out and put it back.

#pragma once

#include "core/ops/op.h"

namespace kiln {

// From `mask_pad` or `mask_keep` [batch, length], the positions to compute: `rows` [tokens], each
// an index into the mask; `lengths` [batch], how many each sequence has; `starts` [batch], the
// position of each sequence's first; and `mask_pad` [tokens]. It outlines every position, and gives
// fewer.
//
// It keeps a sequence from its first token to its last, so that distances stay as they are. It
// keeps all of one that has no token, whose queries attend to every key. Once the context says that
// padding counts, it keeps every position.
extern const InternalOp kFindTokens;
// For a graph that reads position 0 even if it is padding. It keeps all of such a sequence, since
// under a causal mask that query too attends to every key.
extern const InternalOp kFindTokensAndFirst;

// Likewise, but keeps every position unless Context::padding_unread is set.
extern const InternalOp kFindTokensIfUnread;

// From x [batch, length, ...], those `rows` as y [tokens, ...]. Both also read the `mask`.
extern const InternalOp kPackTokens;
// The reverse, with zeros for the other positions.
extern const InternalOp kUnpackTokens;

}  // namespace kiln
