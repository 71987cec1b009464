// A few values by name, in the order in which they were added.

#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "core/tensor/tensor.h"

namespace kiln {

// Lookup is linear, which beats hashing for an op's handful of tensors. Names are not copied, so
// they must outlive the container.
template <typename T>
class Named {
 public:
  struct Entry {
    std::string_view name;
    T value;
  };

  Named() = default;
  Named(std::initializer_list<Entry> entries) : entries_(entries) {}

  void Add(std::string_view name, T value) { entries_.push_back({name, std::move(value)}); }

  // Null if there is none.
  const T* Find(std::string_view name) const {
    for (const Entry& entry : entries_) {
      if (entry.name == name) return &entry.value;
    }
    return nullptr;
  }
  T* Find(std::string_view name) { return const_cast<T*>(std::as_const(*this).Find(name)); }

  bool contains(std::string_view name) const { return Find(name) != nullptr; }

  // `name` must be present.
  const T& at(std::string_view name) const { return *Find(name); }
  T& at(std::string_view name) { return *Find(name); }

  std::vector<std::string_view> names() const {
    std::vector<std::string_view> names;
    names.reserve(size());
    for (const Entry& entry : entries_) names.push_back(entry.name);
    return names;
  }

  const Entry& operator[](size_t index) const { return entries_[index]; }
  Entry& operator[](size_t index) { return entries_[index]; }
  size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }
  auto begin() { return entries_.begin(); }
  auto end() { return entries_.end(); }

 private:
  absl::InlinedVector<Entry, 4> entries_;
};

using NamedSpecs = Named<TensorSpec>;
using NamedTensors = Named<Tensor>;

}  // namespace kiln
