// Runs and times one of oneDNN's FP32 primitives for onednn.py.
//
//   bench_onednn PRIMITIVE [OPTION VALUE]...
//
//   PRIMITIVE                    Tensors                            Options
//   layer_norm, rms_norm         src scale [shift]
//   layer_norm_backward          src diff_dst mean variance scale shift
//   batch_norm                   src scale shift mean variance
//   group_norm                   src scale shift                    groups
//   binary                       src src_1                          algorithm
//   eltwise                      src                                algorithm
//   reorder                      src                                axes
//   reduction                    src                                algorithm shape
//   softmax                      src                                axis
//   convolution, deconvolution   src weights [bias]                 shape stride padding dilation
//   pooling                      src                                algorithm kernel, and the same
//   matmul                       src weights [bias]                 transposed
//
// `shape` is the result's, and `dilation` counts from 1. With `transposed 1`, the weights' last two
// axes are stored swapped. `activation` fuses an algorithm into a convolution or a matmul. `layout`
// is the one that the primitive works in: plain (the default), channels_last, or any, which leaves
// the choice to a convolution.
//
// It reads the weights and the inputs as runner.cc does, and answers these commands:
//
//   outputs           the list of output tensors, in the plain layout
//   run SECONDS       the times of calls of the primitive alone, repeated for that long
//   reorder SECONDS   the same with the reorders of the inputs and outputs, from and to plain
//   implementation    the name of oneDNN's kernel

#include <algorithm>
#include <deque>
#include <iostream>
#include <iterator>
#include <map>
#include <oneapi/dnnl/dnnl.hpp>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "tests/bench/commands.h"

namespace kiln {
namespace {

using Dims = dnnl::memory::dims;
using Layout = dnnl::memory::desc;
using Options = std::map<std::string, std::string>;

constexpr auto kF32 = dnnl::memory::data_type::f32;
constexpr auto kInference = dnnl::prop_kind::forward_inference;
constexpr float kEpsilon = 1e-5F;

const std::map<std::string_view, int> kInputArguments = {
    {"src", DNNL_ARG_SRC},   {"src_1", DNNL_ARG_SRC_1},       {"weights", DNNL_ARG_WEIGHTS},
    {"bias", DNNL_ARG_BIAS}, {"scale", DNNL_ARG_SCALE},       {"shift", DNNL_ARG_SHIFT},
    {"mean", DNNL_ARG_MEAN}, {"variance", DNNL_ARG_VARIANCE}, {"diff_dst", DNNL_ARG_DIFF_DST}};

const std::vector<std::pair<std::string_view, int>> kOutputArguments = {
    {"dst", DNNL_ARG_DST},
    {"diff_src", DNNL_ARG_DIFF_SRC},
    {"diff_scale", DNNL_ARG_DIFF_SCALE},
    {"diff_shift", DNNL_ARG_DIFF_SHIFT}};

const std::map<std::string, dnnl::algorithm> kAlgorithms = {
    {"add", dnnl::algorithm::binary_add},
    {"mul", dnnl::algorithm::binary_mul},
    {"sum", dnnl::algorithm::reduction_sum},
    {"mean", dnnl::algorithm::reduction_mean},
    {"max_pool", dnnl::algorithm::pooling_max},
    {"avg_pool", dnnl::algorithm::pooling_avg_include_padding},
    {"relu", dnnl::algorithm::eltwise_relu},
    {"tanh", dnnl::algorithm::eltwise_tanh},
    {"gelu", dnnl::algorithm::eltwise_gelu_erf}};

Layout PlainLayout(const Dims& dims) {
  Dims strides(dims.size(), 1);
  for (size_t axis = dims.size() - 1; axis > 0; --axis) {
    strides[axis - 1] = strides[axis] * dims[axis];
  }
  return {dims, kF32, strides};
}

// What the command line and standard input ask for.
struct Problem {
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  std::string primitive;
  Options options;
  NamedTensors weights;
  NamedTensors inputs;

  // `count` copies of `absent` if the option is not given.
  Dims Numbers(const std::string& option, size_t count = 0, int64_t absent = 0) const {
    Dims numbers(count, absent);
    if (const auto found = options.find(option); found != options.end()) {
      std::istringstream text(found->second);
      numbers.assign(std::istream_iterator<int64_t>(text), {});
    }
    return numbers;
  }

  dnnl::algorithm Algorithm() const { return kAlgorithms.at(options.at("algorithm")); }

  // How a tensor is stored. It is empty if there is no such tensor.
  Layout Stored(std::string_view name) const {
    const Tensor* tensor = inputs.Find(name) != nullptr ? inputs.Find(name) : weights.Find(name);
    if (tensor == nullptr) return {};
    Layout plain = PlainLayout({tensor->shape().begin(), tensor->shape().end()});
    if (options.contains("axes")) {
      // oneDNN takes where each axis goes, and `axes` says where each comes from.
      std::vector<int> places(plain.get_ndims());
      for (int place = 0; const int64_t axis : Numbers("axes")) places.at(axis) = place++;
      return plain.permute_axes(places);
    }
    if (name != "weights" || Numbers("transposed", 1).at(0) == 0) return plain;
    std::vector<int> axes(plain.get_ndims());
    for (int axis = 0; axis < axes.size(); ++axis) axes[axis] = axis;
    std::swap(axes.back(), axes.at(axes.size() - 2));
    return plain.permute_axes(axes);
  }

  // The primitive chooses the layout of constant weights.
  Layout Weights() const {
    Layout stored = Stored("weights");
    if (weights.Find("weights") == nullptr) return stored;
    return {stored.get_dims(), kF32, dnnl::memory::format_tag::any};
  }

  // The layout in which the primitive reads or writes activations of this shape.
  Layout Activations(const Dims& dims) const {
    using enum dnnl::memory::format_tag;
    const std::string layout = options.contains("layout") ? options.at("layout") : "plain";
    if (layout == "plain") return PlainLayout(dims);
    if (layout == "any") return {dims, kF32, any};
    if (layout == "channels_last") {
      return {dims, kF32, dims.size() == 3 ? nwc : dims.size() == 4 ? nhwc : ndhwc};
    }
    throw std::runtime_error("unknown layout " + layout);
  }

  Layout Source() const { return Activations(Stored("src").get_dims()); }

  dnnl::primitive_attr Attributes() const {
    dnnl::primitive_attr attributes;
    if (options.contains("activation")) {
      dnnl::post_ops fused;
      fused.append_eltwise(kAlgorithms.at(options.at("activation")), 0, 0);
      attributes.set_post_ops(fused);
    }
    return attributes;
  }
};

dnnl::primitive_desc DescribeNorm(const Problem& p) {
  using enum dnnl::normalization_flags;
  using LayerNorm = dnnl::layer_normalization_forward::primitive_desc;
  const Layout x = p.Source();
  const auto affine = use_scale | use_shift;
  if (p.primitive == "layer_norm") return LayerNorm(p.engine, kInference, x, x, kEpsilon, affine);
  if (p.primitive == "rms_norm") {
    return LayerNorm(p.engine, kInference, x, x, kEpsilon, use_scale | rms_norm);
  }
  if (p.primitive == "layer_norm_backward") {
    const LayerNorm forward(p.engine, dnnl::prop_kind::forward_training, x, x, kEpsilon, affine);
    return dnnl::layer_normalization_backward::primitive_desc(p.engine, dnnl::prop_kind::backward,
                                                              x, x, x, kEpsilon, affine, forward);
  }
  if (p.primitive == "batch_norm") {
    return dnnl::batch_normalization_forward::primitive_desc(p.engine, kInference, x, x, kEpsilon,
                                                             affine | use_global_stats);
  }
  if (p.primitive == "group_norm") {
    return dnnl::group_normalization_forward::primitive_desc(
        p.engine, kInference, x, x, p.Numbers("groups").at(0), kEpsilon, affine);
  }
  throw std::runtime_error("unknown primitive " + p.primitive);
}

// A convolution, a deconvolution or a pooling.
dnnl::primitive_desc DescribeWindowed(const Problem& p) {
  const Layout x = p.Source();
  const Layout y = p.Activations(p.Numbers("shape"));
  const size_t axes = x.get_ndims() - 2;
  const Dims stride = p.Numbers("stride", axes, 1);
  const Dims padding = p.Numbers("padding", axes);
  Dims gaps = p.Numbers("dilation", axes, 1);
  for (int64_t& gap : gaps) --gap;
  if (p.primitive == "pooling") {
    return dnnl::pooling_forward::primitive_desc(p.engine, kInference, p.Algorithm(), x, y, stride,
                                                 p.Numbers("kernel"), gaps, padding, padding);
  }
  if (p.primitive == "convolution") {
    return dnnl::convolution_forward::primitive_desc(
        p.engine, kInference, dnnl::algorithm::convolution_auto, x, p.Weights(), p.Stored("bias"),
        y, stride, gaps, padding, padding, p.Attributes());
  }
  return dnnl::deconvolution_forward::primitive_desc(
      p.engine, kInference, dnnl::algorithm::deconvolution_direct, x, p.Weights(), p.Stored("bias"),
      y, stride, gaps, padding, padding, p.Attributes());
}

dnnl::primitive_desc_base Describe(const Problem& p) {
  const Layout x = p.Source();
  if (p.primitive == "binary") {
    return dnnl::binary::primitive_desc(p.engine, p.Algorithm(), x, p.Stored("src_1"), x);
  }
  if (p.primitive == "eltwise") {
    return dnnl::eltwise_forward::primitive_desc(p.engine, kInference, p.Algorithm(), x, x);
  }
  if (p.primitive == "reorder") {
    return dnnl::reorder::primitive_desc(p.engine, p.Stored("src"), p.engine, x);
  }
  if (p.primitive == "reduction") {
    return dnnl::reduction::primitive_desc(p.engine, p.Algorithm(), x,
                                           PlainLayout(p.Numbers("shape")), 0, 0);
  }
  if (p.primitive == "softmax") {
    return dnnl::softmax_forward::primitive_desc(
        p.engine, kInference, dnnl::algorithm::softmax_accurate, x, x, p.Numbers("axis").at(0));
  }
  if (p.primitive == "matmul") {
    Dims y = x.get_dims();
    y.back() = p.Weights().get_dims().back();
    return dnnl::matmul::primitive_desc(p.engine, x, p.Weights(), p.Stored("bias"), PlainLayout(y),
                                        p.Attributes());
  }
  const bool windowed = p.primitive == "pooling" || p.primitive.ends_with("convolution");
  return windowed ? DescribeWindowed(p) : DescribeNorm(p);
}

// A primitive with all of its memory, so that a call allocates nothing.
class BoundPrimitive {
 public:
  explicit BoundPrimitive(const Problem& problem)
      : description_(Describe(problem)), primitive_(description_.get()), stream_(problem.engine) {
    for (const auto& [name, tensor] : problem.weights) {
      Bind(kInputArguments.at(name), problem.Stored(name), tensor, before_);
    }
    Reorder(std::exchange(before_, {}));
    for (const auto& [name, tensor] : problem.inputs) {
      Bind(kInputArguments.at(name), problem.Stored(name), tensor, before_);
    }
    for (const auto& [name, argument] : kOutputArguments) {
      const Dims dims = description_.query_md(dnnl::query::exec_arg_md, argument).get_dims();
      if (dims.empty()) continue;
      const Tensor tensor = Tensor::Allocate({DType::kFp32, Shape(dims.begin(), dims.end())});
      outputs_.Add(name, tensor);
      Bind(argument, PlainLayout(dims), tensor, after_);
    }
    RunWithReorders();
  }

  void Run() {
    primitive_.execute(stream_, arguments_);
    stream_.wait();
  }

  void RunWithReorders() {
    Reorder(before_);
    Run();
    Reorder(after_);
  }

  const NamedTensors& outputs() const { return outputs_; }
  const char* implementation() const { return description_.impl_info_str(); }

 private:
  struct Move {
    dnnl::reorder reorder;
    dnnl::memory from;
    dnnl::memory to;
  };

  // Adds to `moves` if the primitive wants another layout than `stored`.
  void Bind(int argument, const Layout& stored, const Tensor& tensor, std::vector<Move>& moves) {
    const dnnl::engine engine = stream_.get_engine();
    const Layout wanted = description_.query_md(dnnl::query::exec_arg_md, argument);
    dnnl::memory from(stored, engine, tensor.buffer().get());
    if (wanted.is_zero() || wanted == stored) {
      arguments_[argument] = from;
      return;
    }
    dnnl::memory to = arguments_[argument] = dnnl::memory(wanted, engine);
    if (&moves == &after_) std::swap(from, to);
    moves.push_back({dnnl::reorder(from, to), from, to});
  }

  void Reorder(const std::vector<Move>& moves) {
    for (const Move& move : moves) {
      move.reorder.execute(stream_, {{DNNL_ARG_FROM, move.from}, {DNNL_ARG_TO, move.to}});
    }
    stream_.wait();
  }

  dnnl::primitive_desc_base description_;
  dnnl::primitive primitive_;
  dnnl::stream stream_;
  std::unordered_map<int, dnnl::memory> arguments_;
  std::vector<Move> before_;
  std::vector<Move> after_;
  NamedTensors outputs_;
};

void Serve(Problem problem) {
  std::deque<std::string> names;
  problem.weights = ReadTensors(names);
  problem.inputs = ReadTensors(names);
  BoundPrimitive primitive(problem);
  for (std::string command; std::cin >> command;) {
    if (command == "outputs") {
      WriteTensors(primitive.outputs());
    } else if (command == "run") {
      WriteTimes(Repeat(Read<double>(), [&] { primitive.Run(); }));
    } else if (command == "reorder") {
      WriteTimes(Repeat(Read<double>(), [&] { primitive.RunWithReorders(); }));
    } else if (command == "implementation") {
      std::cout << primitive.implementation() << '\n';
    } else {
      throw std::runtime_error("unknown command " + command);
    }
  }
}

}  // namespace
}  // namespace kiln

int main(int argc, char** argv) try {
  if (argc % 2 != 0) throw std::runtime_error("expected a primitive, then options with values");
  std::ios::sync_with_stdio(false);
  kiln::Problem problem{.primitive = argv[1]};
  for (int i = 2; i < argc; i += 2) problem.options[argv[i]] = argv[i + 1];
  kiln::Serve(std::move(problem));
  return 0;
} catch (const std::exception& error) {
  std::cerr << "bench_onednn: " << error.what() << '\n';
  return 1;
}
