// oneDNN's primitives, made safe to share between threads.

#pragma once

#include <cstddef>
#include <memory>
#include <oneapi/dnnl/dnnl.hpp>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/inlined_vector.h"
#include "absl/synchronization/mutex.h"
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

  // oneDNN's wrappers of addresses, by argument. Making a set costs more than a small run, so each
  // Execution leaves its own for the next.
  using Memories = std::vector<std::pair<int, dnnl::memory>>;
  struct Spares {
    absl::Mutex mutex;
    std::vector<Memories> sets ABSL_GUARDED_BY(mutex);
  };

  dnnl::primitive_desc_base descriptor_;
  dnnl::primitive primitive_;
  size_t bytes_;
  std::unique_ptr<Spares> spares_;
};

// One thread's arguments and scratchpad for a primitive, which must outlive it. Binding an argument
// again is cheap, so keep one for a loop over blocks.
class Execution {
 public:
  Execution(const Primitive& primitive, BufferPool& buffers);
  Execution(const Execution&) = delete;
  Execution& operator=(const Execution&) = delete;
  ~Execution();

  // `argument` is a DNNL_ARG_*, laid out as the descriptor says.
  Execution& Bind(int argument, const void* data);
  // For an argument that the descriptor does not describe, such as scales. Every Execution of
  // a primitive must give it the same layout.
  Execution& Bind(int argument, const dnnl::memory::desc& layout, const void* data);

  // On the calling thread alone.
  void Run();

 private:
  bool Rebind(int argument, const void* data);
  void Add(int argument, const_dnnl_memory_desc_t layout, const void* data);

  const Primitive& primitive_;
  Buffer scratchpad_;
  Primitive::Memories memories_;
  // Only those that this Execution has bound.
  absl::InlinedVector<dnnl_exec_arg_t, 8> arguments_;
};

}  // namespace kiln
