#include "core/ops/attention/score_bias.h"

#include <algorithm>
#include <array>
#include <numbers>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "core/ops/attention/distances.h"
#include "core/ops/dense/checks.h"
#include "core/ops/dense/fp32_kernel.h"
#include "core/ops/simd/as_fp32.h"
#include "core/ops/simd/transpose.h"

namespace kiln::dense {
namespace {

constexpr int64_t kMostDiagonals = kKeyBlock + kPanel - 1;
constexpr std::array<std::string_view, 3> kTableNames = {"relative_bias", "relative_key",
                                                         "relative_query"};

// In units of log2. A bias as low as the lowest float is a common mask, and must stay finite, so
// beyond 1e30 this only keeps the order.
float InLog2(float bias) {
  return std::min(std::max(bias * std::numbers::log2e_v<float>, bias / 2 - 1e30F),
                  bias / 2 + 1e30F);
}

// For the products, a block of keys along the vectors, and a table's row for each diagonal.
int64_t ProductScratchRows(int64_t head_size) {
  return kMostDiagonals + head_size + DivideUp(kMostDiagonals, kPanel) * head_size;
}

absl::Status CheckGivenBias(const TensorSpec& bias, const Shape& scores) {
  bool fits = bias.rank() == 4;
  for (int axis = 0; fits && axis < 4; ++axis) {
    fits = SizesMatch(bias.shape[axis], scores[axis]) || (axis < 3 && bias.shape[axis] == 1);
  }
  return CheckData(
      "attn_bias", bias, fits,
      absl::StrCat(FormatShape(scores), ", in which any of the first three sizes may be 1"));
}

}  // namespace

RelativeTables::RelativeTables(const v1::Attention& options, const NamedTensors& weights)
    : relative(options.relative()),
      heads(options.n_heads()),
      bias(CopyOfWeight(weights, "relative_bias")),
      key(CopyOfWeight(weights, "relative_key")),
      query(CopyOfWeight(weights, "relative_query")) {
  for (const std::string_view name : kTableNames) {
    if (const Tensor* table = weights.Find(name)) rows = table->shape()[0];
  }
  std::ranges::transform(bias, bias.begin(), InLog2);
}

absl::Status ScoreBias::Infer(const v1::Attention& options, const NamedSpecs& tensors,
                              const Shape& scores, int64_t head_size, Outline& outline) {
  if (const TensorSpec* given = tensors.Find("attn_bias")) {
    // A packed sequence may lie anywhere in it.
    const bool packed = tensors.contains("lengths");
    ABSL_RETURN_IF_ERROR(CheckGivenBias(
        *given, packed ? Shape{scores[0], scores[1], kUnknownSize, kUnknownSize} : scores));
    if (given->dtype != DType::kFp32) outline.scratch_bytes += LeadingElements(*given) * 4;
  }
  int64_t rows = kUnknownSize;
  bool has_table = false;
  for (const std::string_view name : kTableNames) {
    const TensorSpec* table = tensors.Find(name);
    if (table == nullptr) continue;
    if (!options.has_relative()) return Invalid(name, " needs the attribute relative");
    const int64_t width = name == "relative_bias" ? scores[1] : Times(head_size, scores[1]);
    ABSL_RETURN_IF_ERROR(CheckWeight(tensors, name, {rows, width}));
    rows = std::max(rows, table->shape[0]);
    has_table = true;
    outline.prepared_bytes += LeadingElements(*table) * 4;
  }
  if (!options.has_relative()) return absl::OkStatus();
  if (!has_table) {
    return Invalid("relative needs the weight relative_bias, relative_key or relative_query");
  }
  for (const int64_t length : {scores[2], scores[3]}) {
    outline.scratch_bytes += BoundedProduct({length, sizeof(int64_t)});
  }
  outline.scratch_bytes_per_thread +=
      BoundedProduct({ProductScratchRows(BoundedProduct({head_size})), kPanel, 4});
  return CheckBuckets(options.relative(), rows);
}

int64_t ScoreBias::ScratchRows(int64_t head_size) const {
  return rows_.empty() ? 0 : ProductScratchRows(head_size);
}

absl::StatusOr<ScoreBias> ScoreBias::Make(const RelativeTables& tables, const NamedTensors& inputs,
                                          std::span<const Sequence> sequences, Context& context) {
  ScoreBias bias(tables);
  if (const Tensor* given = inputs.Find("attn_bias")) {
    const Shape& shape = given->shape();
    for (size_t i = 0; const Sequence& sequence : sequences) {
      if (sequence.start + sequence.keys > shape[3] ||
          (sequence.start + sequence.queries > shape[2] && shape[2] != 1)) {
        return Invalid("attn_bias is ", given->spec(), ", but sequence ", i, " has ",
                       sequence.start + sequence.keys, " positions");
      }
      ++i;
    }
    bias.has_given_ = true;
    bias.given_ = Widened(*given, DType::kFp32, context);
  }
  if (tables.rows == 0) return bias;
  const int64_t queries = std::ranges::max(sequences, {}, &Sequence::queries).queries;
  bias.least_distance_ = 1 - std::ranges::max(sequences, {}, &Sequence::keys).keys;
  bias.rows_.reserve(queries - bias.least_distance_);
  for (int64_t distance = bias.least_distance_; distance < queries; ++distance) {
    bias.rows_.push_back(RowAtDistance(tables.relative, tables.rows, distance));
  }
  return bias;
}

void ScoreBias::Fill(const Place& place, const ScoreBlock& block, float* scratch) const {
  std::fill_n(block.scores, block.keys * kPanel, 0.0F);
  if (has_given_) AddGiven(place, block);
  if (!tables_->bias.empty()) AddBiasTable(place.head, block);
  if (!tables_->key.empty() || !tables_->query.empty()) AddProducts(place.head, block, scratch);
}

void ScoreBias::AddGiven(const Place& place, const ScoreBlock& block) const {
  const Shape& shape = given_.shape();
  const auto index = [&](int axis, int64_t i) { return shape[axis] == 1 ? 0 : i; };
  const int64_t matrix = index(0, place.sequence) * shape[1] + index(1, place.head);
  for (int64_t query = 0; query < block.tile.queries; ++query) {
    const int64_t row = matrix * shape[2] + index(2, place.start + block.tile.first_query + query);
    const float* bias = &given_.values<float>()[row * shape[3] + place.start + block.first_key];
    for (int64_t key = 0; key < block.keys; ++key) {
      block.scores[key * kPanel + query] += InLog2(bias[key]);
    }
  }
}

std::span<const int64_t> ScoreBias::Diagonals(const ScoreBlock& block) const {
  const int64_t distance = block.tile.first_query - (block.first_key + block.keys - 1);
  return std::span(rows_).subspan(distance - least_distance_, block.keys + block.tile.queries - 1);
}

void ScoreBias::AddBiasTable(int64_t head, const ScoreBlock& block) const {
  std::array<float, kMostDiagonals> biases = {};
  std::ranges::transform(Diagonals(block), biases.begin(),
                         [&](int64_t row) { return tables_->bias[row * tables_->heads + head]; });
  const int64_t queries = block.tile.queries;
  for (int64_t key = 0; key < block.keys; ++key) {
    const float* from = &biases[block.keys - 1 - key];
    float* scores = block.scores + key * kPanel;
#pragma omp simd
    for (int64_t query = 0; query < queries; ++query) scores[query] += from[query];
  }
}

// Multiplies all the block's queries, or keys, by each row that it needs, and picks from those.
void ScoreBias::AddProducts(int64_t head, const ScoreBlock& block, float* scratch) const {
  const AttentionTile& tile = block.tile;
  const int64_t size = tile.head_size;
  float* products = scratch;
  float* keys = products + kMostDiagonals * kPanel;
  float* gathered = keys + size * kPanel;
  // Far diagonals share their rows. `slots` has each diagonal's place in `needed`.
  std::array<int64_t, kMostDiagonals> needed = {};
  std::array<int64_t, kMostDiagonals> slots = {};
  int64_t count = 0;
  for (size_t diagonal = 0; const int64_t row : Diagonals(block)) {
    if (count == 0 || needed[count - 1] != row) needed[count++] = row;
    slots[diagonal++] = count - 1;
  }
  const auto add = [&](std::span<const float> table, const float* panel, bool by_key) {
    for (int64_t slot = 0; slot < count; ++slot) {
      std::copy_n(&table[(needed[slot] * tables_->heads + head) * size], size,
                  gathered + slot * size);
    }
    const int64_t width = DivideUp(by_key ? block.keys : tile.queries, kVector) * kVector;
    MultiplyByPanel({gathered, size, count, size, panel, width, products, kPanel, /*add=*/false});
    for (int64_t key = 0; key < block.keys; ++key) {
      const int64_t* slot = &slots[block.keys - 1 - key];
      for (int64_t query = 0; query < tile.queries; ++query) {
        block.scores[key * kPanel + query] +=
            products[slot[query] * kPanel + (by_key ? key : query)];
      }
    }
  };
  if (!tables_->key.empty()) add(tables_->key, block.queries, /*by_key=*/false);
  if (tables_->query.empty()) return;
  if (block.keys % kVector != 0) std::fill_n(keys, size * kPanel, 0.0F);
  Transpose(tile.key.data + block.first_key * tile.key.pitch, tile.key.pitch, block.keys, size,
            keys, kPanel, {.factor = tile.factor});
  add(tables_->query, keys, /*by_key=*/true);
}

}  // namespace kiln::dense
