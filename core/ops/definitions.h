// Each op's definition, from the file of its name or its family.

#pragma once

#include "core/ops/op.h"

namespace kiln {

extern const OpDefinition kAdaptiveAvgPool1d;
extern const OpDefinition kAdaptiveAvgPool2d;
extern const OpDefinition kAdd;
extern const OpDefinition kAttention;
extern const OpDefinition kAvgPool1d;
extern const OpDefinition kAvgPool2d;
extern const OpDefinition kBatchNorm;
extern const OpDefinition kBiLstm;
extern const OpDefinition kCat;
extern const OpDefinition kConv1d;
extern const OpDefinition kConv2d;
extern const OpDefinition kConvTranspose1d;
extern const OpDefinition kDequantize;
extern const OpDefinition kDiv;
extern const OpDefinition kEmbedding;
extern const OpDefinition kFlatten;
extern const OpDefinition kGelu;
extern const OpDefinition kGroupNorm;
extern const OpDefinition kInstanceNorm;
extern const OpDefinition kL2Normalize;
extern const OpDefinition kLayerNorm;
extern const OpDefinition kLeakyRelu;
extern const OpDefinition kLinear;
extern const OpDefinition kLogSoftmax;
extern const OpDefinition kLstm;
extern const OpDefinition kMaxDim;
extern const OpDefinition kMaxPool1d;
extern const OpDefinition kMaxPool2d;
extern const OpDefinition kMeanDim;
extern const OpDefinition kFirstDim;
extern const OpDefinition kMul;
extern const OpDefinition kMultiHeadAttention;
extern const OpDefinition kPermute;
extern const OpDefinition kPositionalEncoding;
extern const OpDefinition kPositions;
extern const OpDefinition kQuantize;
extern const OpDefinition kQuantizedBatchNorm;
extern const OpDefinition kRelu;
extern const OpDefinition kReshape;
extern const OpDefinition kRmsNorm;
extern const OpDefinition kSigmoid;
extern const OpDefinition kSilu;
extern const OpDefinition kSlice;
extern const OpDefinition kSoftmax;
extern const OpDefinition kSqueeze;
extern const OpDefinition kSub;
extern const OpDefinition kTanh;
extern const OpDefinition kTransformerEncoder;
extern const OpDefinition kTranspose;
extern const OpDefinition kUnsqueeze;

}  // namespace kiln
