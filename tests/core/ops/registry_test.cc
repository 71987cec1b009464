#include "core/ops/registry.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "core/ops/size_expression.h"
#include "tests/support/ops.h"
#include "tests/support/status.h"

namespace kiln::test {
namespace {

// One for each field of Op, with no attribute set.
std::vector<v1::Op> EveryOp() {
  const auto& kinds = *v1::Op::descriptor();
  std::vector<v1::Op> ops(kinds.field_count());
  for (int i = 0; i < kinds.field_count(); ++i)
    v1::Op::GetReflection()->MutableMessage(&ops[i], kinds.field(i));
  return ops;
}

TEST(RegistryTest, EveryFieldOfOpHasADefinitionAndAnAxisRule) {
  for (const v1::Op& op : EveryOp()) {
    SCOPED_TRACE(OpName(op));
    ASSERT_THAT(FindOp(op), IsOk());
    const OpDefinition& definition = DefinitionOf(op);
    EXPECT_EQ(HasMainInput(definition.ports(op)),
              !op.has_constant() && !op.has_full() && !op.has_arange());
    EXPECT_TRUE(definition.infer);
    EXPECT_TRUE(definition.prepare != nullptr || definition.composite.is_stack());
    EXPECT_TRUE(definition.axes.follow) << "give `axes`; kMixesEveryAxis is always true";
  }
}

TEST(RegistryTest, EveryDefinitionHasWhatItsOwnRulesNeed) {
  for (const v1::Op& op : EveryOp()) {
    SCOPED_TRACE(OpName(op));
    const auto has = [&](std::string_view attribute) {
      return AttributesOf(op).GetDescriptor()->FindFieldByName(attribute) != nullptr;
    };
    const AxisRule& axes = DefinitionOf(op).axes;
    const Rewrites& rewrites = DefinitionOf(op).rewrites;
    const Composite& composite = DefinitionOf(op).composite;
    const ChannelsLast how = rewrites.channels_last;
    if (axes.reduces || axes.joins || axes.takes_first != nullptr ||
        axes.follow == FollowAllButDim || how == ChannelsLast::kByDim) {
      EXPECT_TRUE(axes.dim);
    }
    EXPECT_TRUE(axes.dim == nullptr || has("dim"));
    EXPECT_EQ(how == ChannelsLast::kByAttribute || how == ChannelsLast::kPreferred,
              has("channels_last"));
    const Ports ports = DefinitionOf(op).ports(op);
    EXPECT_EQ(axes.size_expression != nullptr, std::ranges::any_of(ports, IsSizePort, &Port::name));
    EXPECT_EQ(rewrites.takes_operand,
              AttributesOf(op).GetDescriptor() == v1::Arithmetic::descriptor());
    EXPECT_EQ(how == ChannelsLast::kByFunction, rewrites.put_channels_last != nullptr);
    EXPECT_EQ(rewrites.weight_outputs != nullptr, has("fusion"));
    EXPECT_EQ(rewrites.is_affine != nullptr, rewrites.affines != nullptr);
    EXPECT_EQ(composite.is_stack(),
              composite.expand != nullptr && composite.layer_count != nullptr);
  }
}

TEST(RegistryTest, SecondDefinitionOfAnOpIsAnError) {
  EXPECT_THROW(RegisteredOp(v1::Op::kRelu, {}), std::logic_error);
}

TEST(RegistryTest, EmptyOpIsRefused) {
  EXPECT_THAT(FindOp({}), IsInvalid("no op"));
  EXPECT_EQ(OpName({}), "");
}

TEST(RegistryTest, WhatOnlyANewerKilnKnowsIsUnimplemented) {
  v1::Op kind;
  v1::Op::GetReflection()->MutableUnknownFields(&kind)->AddLengthDelimited(900, "");
  EXPECT_THAT(FindOp(kind), Fails(absl::StatusCode::kUnimplemented, "field 900 of kiln.v1.Op"));

  v1::Op attribute;
  v1::LayerNorm::GetReflection()
      ->MutableUnknownFields(attribute.mutable_layer_norm())
      ->AddVarint(901, 1);
  EXPECT_THAT(FindOp(attribute),
              Fails(absl::StatusCode::kUnimplemented, "field 901 of kiln.v1.LayerNorm"));

  EXPECT_THAT(FindOp(ParseOp("layer_norm { prop_kind: 77 }")),
              Fails(absl::StatusCode::kUnimplemented, "value 77", "prop_kind"));
}

}  // namespace
}  // namespace kiln::test
