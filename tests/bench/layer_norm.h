// oneDNN's layer norm, for the servers that Kiln is compared with, so that the kernel is the same
// and only the serving differs. Thread-safe.

#pragma once

#include <cstdint>
#include <oneapi/dnnl/dnnl.hpp>

namespace kiln::bench {

class LayerNorm {
 public:
  LayerNorm(int64_t rows, int64_t length)
      : length_(length),
        data_({rows, length}, Memory::data_type::f32, Memory::format_tag::ab),
        descriptor_(Describe()) {}

  // `weights` is gamma and then beta.
  void Run(const void* x, const float* weights, void* y) const {
    const auto wrap = [this](const Memory::desc& layout, const void* data) {
      return Memory(layout, engine_, const_cast<void*>(data));
    };
    dnnl::stream stream(engine_);
    primitive_.execute(stream, {{DNNL_ARG_SRC, wrap(data_, x)},
                                {DNNL_ARG_DST, wrap(data_, y)},
                                {DNNL_ARG_SCALE, wrap(weights_, weights)},
                                {DNNL_ARG_SHIFT, wrap(weights_, weights + length_)},
                                {DNNL_ARG_SCRATCHPAD, Memory(scratchpad_, engine_)}});
    stream.wait();
  }

 private:
  using Memory = dnnl::memory;
  using Forward = dnnl::layer_normalization_forward;

  Forward::primitive_desc Describe() const {
    dnnl::primitive_attr attributes;
    // Concurrent runs cannot share the primitive's own scratchpad.
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    const auto flags = dnnl::normalization_flags::use_scale | dnnl::normalization_flags::use_shift;
    return {engine_, dnnl::prop_kind::forward_inference, data_, data_, 1e-5F, flags, attributes};
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  int64_t length_;
  Memory::desc data_;
  Forward::primitive_desc descriptor_;
  Memory::desc weights_ = descriptor_.weights_desc();
  Memory::desc scratchpad_ = descriptor_.scratchpad_desc();
  Forward primitive_{descriptor_};
};

}  // namespace kiln::bench
