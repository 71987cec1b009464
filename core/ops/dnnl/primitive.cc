#include "core/ops/dnnl/primitive.h"

#include <omp.h>

#include <algorithm>

#include "absl/base/no_destructor.h"
#include "core/ops/dnnl/implementations.h"

namespace kiln {
namespace {

// Each is a few KiB, which the cache does not count.
constexpr size_t kMostSpareSets = 4;

}  // namespace

const dnnl::engine& CpuEngine() {
  static const absl::NoDestructor<dnnl::engine> engine(dnnl::engine::kind::cpu, 0);
  return *engine;
}

dnnl::primitive_attr SharedAttributes() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

dnnl::memory::data_type DnnlType(DType dtype) {
  using enum dnnl::memory::data_type;
  switch (dtype) {
    case DType::kFp32:
      return f32;
    case DType::kFp16:
      return f16;
    case DType::kBf16:
      return bf16;
    case DType::kInt8:
      return s8;
    case DType::kUint8:
      return u8;
    case DType::kInt32:
      return s32;
    default:
      return undef;
  }
}

Primitive::Primitive(const dnnl::primitive_desc_base& descriptor, size_t bytes)
    : descriptor_(descriptor),
      primitive_(descriptor.get()),
      bytes_(bytes),
      spares_(std::make_unique<Spares>()) {
  // So that ~Execution() never allocates.
  spares_->sets.reserve(kMostSpareSets);
}

Execution::Execution(const Primitive& primitive, BufferPool& buffers) : primitive_(primitive) {
  {
    Primitive::Spares& spares = *primitive.spares_;
    absl::MutexLock lock(spares.mutex);
    if (!spares.sets.empty()) {
      memories_ = std::move(spares.sets.back());
      spares.sets.pop_back();
    }
  }
  const auto* layout =
      dnnl_primitive_desc_query_md(primitive.descriptor_.get(), dnnl_query_scratchpad_md, 0);
  if (const size_t bytes = dnnl_memory_desc_get_size(layout); bytes > 0) {
    scratchpad_ = buffers.Allocate(bytes);
    Bind(DNNL_ARG_SCRATCHPAD, scratchpad_.get());
  }
}

Execution::~Execution() {
  Primitive::Spares& spares = *primitive_.spares_;
  absl::MutexLock lock(spares.mutex);
  if (spares.sets.size() < kMostSpareSets) spares.sets.push_back(std::move(memories_));
}

Execution& Execution::Bind(int argument, const void* data) {
  if (!Rebind(argument, data)) {
    // The C call lends the layout, where the C++ one would copy it.
    Add(argument,
        dnnl_primitive_desc_query_md(primitive_.descriptor_.get(), dnnl_query_exec_arg_md,
                                     argument),
        data);
  }
  return *this;
}

Execution& Execution::Bind(int argument, const dnnl::memory::desc& layout, const void* data) {
  if (!Rebind(argument, data)) Add(argument, layout.get(), data);
  return *this;
}

bool Execution::Rebind(int argument, const void* data) {
  const auto found =
      std::ranges::find(memories_, argument, &Primitive::Memories::value_type::first);
  if (found == memories_.end()) return false;
  found->second.set_data_handle(const_cast<void*>(data));
  if (std::ranges::count(arguments_, argument, &dnnl_exec_arg_t::arg) == 0) {
    arguments_.push_back({argument, found->second.get()});
  }
  return true;
}

void Execution::Add(int argument, const_dnnl_memory_desc_t layout, const void* data) {
  dnnl_memory_t memory = nullptr;
  dnnl::error::wrap_c_api(
      dnnl_memory_create(&memory, layout, CpuEngine().get(), const_cast<void*>(data)),
      "could not bind an argument");
  memories_.emplace_back(argument, dnnl::memory(memory));
  arguments_.push_back({argument, memory});
}

void Execution::Run() {
  thread_local const dnnl::stream stream(CpuEngine());
  omp_set_num_threads(1);
  if (ImplementationLog* trace = ImplementationLog::Current())
    trace->Note(primitive_.descriptor_.impl_info_str());
  dnnl::error::wrap_c_api(dnnl_primitive_execute(primitive_.primitive_.get(), stream.get(),
                                                 arguments_.size(), arguments_.data()),
                          "could not run a primitive");
}

}  // namespace kiln
