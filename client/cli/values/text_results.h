// The results of the calls that take texts or images, as the lines that the kiln command prints.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/v1/text.pb.h"

namespace kiln {

// JSON that reads back as the same floats: an array; {"indices", "values"}; or an array of arrays.
std::string EmbeddingJson(const v1::EmbedResponse::Embedding& embedding);
std::string EmbeddingJson(const v1::EmbedSparseResponse::Embedding& embedding);
std::string EmbeddingJson(const v1::EmbedTokensResponse::Embedding& embedding);

// A score as JSON.
std::string FormatScore(float score);

// The rest are fields with tabs between them. A field has no tab or line break of its own.
// `number` is the text's, from 1.

// SCORE NUMBER TEXT
std::string RankedRow(float score, int64_t number, std::string_view text);

// LABEL SCORE for each label, then the text or the file's name.
std::string LabelsRow(const v1::ClassifyResponse::Result& result, std::string_view input);

// For each entity: NUMBER LABEL SCORE START END ENTITY
std::vector<std::string> ResultRows(const v1::TagResponse::Result& result, int64_t number);

// For each answer: NUMBER SCORE START END ANSWER
std::vector<std::string> ResultRows(const v1::AnswerResponse::Result& result, int64_t number);

// One row: IDS SPELLINGS, each with spaces between its tokens.
std::vector<std::string> ResultRows(const v1::TokenizeResponse::Result& result, int64_t number);

}  // namespace kiln
