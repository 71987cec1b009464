// The C interface of the library in rust/. Only tokenizer.cc uses it.
//
// A function that returns an int returns an absl::StatusCode, and gives its receiver the message of
// a failure as text. Panics are caught.

#pragma once

#include <cstddef>
#include <cstdint>

extern "C" {

struct KilnTokenizer;

struct KilnText {
  const char* data;
  size_t size;
};

struct KilnToken {
  int32_t id;
  uint32_t type_id;
  int32_t text;
  int32_t word;
  uint32_t start;
  uint32_t end;
};

// Takes a function's results, which last only until it returns.
struct KilnReceiver {
  void* context;
  void (*text)(void* context, KilnText text);
  void (*tokens)(void* context, const KilnToken* tokens, size_t count, bool cut);
};

struct KilnLoadOptions {
  size_t most_bytes;
  size_t most_text_bytes;
  size_t most_tokens;
  bool lower_case;
};

// An id is -1 if there is no such token.
struct KilnTokenizerFacts {
  size_t bytes;
  int32_t pad_id;
  int32_t unknown_id;
  int32_t cls_id;
  bool marks_subwords;
};

struct KilnEncodeOptions {
  int64_t max_tokens;
  bool has_max_tokens;
  bool cut_left;
  bool add_special_tokens;
  bool origins;
};

int kiln_tokenizer_load(KilnText folder, const KilnLoadOptions* options, KilnTokenizer** tokenizer,
                        KilnTokenizerFacts* facts, const KilnReceiver* receiver);
// `tokenizer` may be null.
void kiln_tokenizer_free(KilnTokenizer* tokenizer);

// `pair` may be null.
int kiln_tokenizer_encode(const KilnTokenizer* tokenizer, KilnText text, const KilnText* pair,
                          const KilnEncodeOptions* options, const KilnReceiver* receiver);
// Gives the tokens of each window in turn.
int kiln_tokenizer_encode_windows(const KilnTokenizer* tokenizer, KilnText question,
                                  KilnText passage, int64_t max_tokens, int64_t overlap,
                                  const KilnReceiver* receiver);

void kiln_tokenizer_spell(const KilnTokenizer* tokenizer, uint32_t id,
                          const KilnReceiver* receiver);
int kiln_tokenizer_join(const KilnTokenizer* tokenizer, const KilnText* spellings, size_t count,
                        const KilnReceiver* receiver);
bool kiln_tokenizer_is_special(const KilnTokenizer* tokenizer, uint32_t id);

void kiln_lowercase(KilnText text, const KilnReceiver* receiver);

}  // extern "C"
