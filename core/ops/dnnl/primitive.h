// oneDNN's primitives, made safe to share between threads.

#pragma once

#include <cstddef>
#include <oneapi/dnnl/dnnl.hpp>

#include "absl/container/inlined_vector.h"
#include "core/tensor/buffer_pool.h"

namespace kiln {

const dnnl::engine& CpuEngine();

// The attributes that every descriptor starts from. With oneDNN's default scratchpad, threads that
// share a primitive get wrong numbers and no error.
dnnl::primitive_attr SharedAttributes();

// `undef` for a type that oneDNN lacks.
dnnl::memory::data_type DnnlType(DType dtype);

// A compiled primitive. Thread-safe. Make it inside PrimitiveCache::Get().
class Primitive {
 public:
  // `descriptor` must have SharedAttributes(). `bytes` estimates its code and tables, which oneDNN
  // does not report.
  Primitive(const dnnl::primitive_desc_base& descriptor, size_t bytes);

  const dnnl::primitive_desc_base& descriptor() const { return descriptor_; }
  size_t bytes() const { return bytes_; }

 private:
  friend class Execution;

  dnnl::primitive_desc_base descriptor_;
  dnnl::primitive primitive_;
  size_t bytes_;
};

// One thread's arguments and scratchpad for a primitive, which must outlive it. Binding an argument
// again is cheap, so keep one for a loop over blocks.
class Execution {
 public:
  Execution(const Primitive& primitive, BufferPool& buffers);

  // `argument` is a DNNL_ARG_*, laid out as the descriptor says.
  Execution& Bind(int argument, const void* data);
  // For an argument that the descriptor does not describe, such as scales.
  Execution& Bind(int argument, const dnnl::memory::desc& layout, const void* data);

  // On the calling thread alone.
  void Run();

 private:
  bool Rebind(int argument, const void* data);
  void Add(int argument, const_dnnl_memory_desc_t layout, const void* data);

  const Primitive& primitive_;
  Buffer scratchpad_;
  absl::InlinedVector<dnnl::memory, 8> memories_;
  absl::InlinedVector<dnnl_exec_arg_t, 8> arguments_;
};

}  // namespace kiln
