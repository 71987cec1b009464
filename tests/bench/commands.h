// Reads the commands of runner.py, times calls, and writes the answers.
//
// A list is its length and then its items. A tensor is `NAME DTYPE SHAPE`, a newline and its bytes.

#pragma once

#include <chrono>
#include <deque>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "core/ops/op.h"

namespace kiln {

template <typename T>
T Read() {
  T value{};
  if (!(std::cin >> value)) throw std::runtime_error("a command is cut short or malformed");
  return value;
}

inline Shape ReadShape() {
  Shape shape(Read<size_t>());
  for (int64_t& size : shape) size = Read<int64_t>();
  return shape;
}

// `names` keeps the text that the result refers to.
inline NamedTensors ReadTensors(std::deque<std::string>& names) {
  NamedTensors tensors;
  for (int left = Read<int>(); left > 0; --left) {
    names.push_back(Read<std::string>());
    Tensor tensor = Tensor::Allocate({static_cast<DType>(Read<int>()), ReadShape()});
    std::cin.ignore().read(reinterpret_cast<char*>(tensor.buffer().get()),
                           std::ssize(tensor.bytes()));
    tensors.Add(names.back(), tensor);
  }
  return tensors;
}

inline void WriteTensors(const NamedTensors& tensors) {
  std::cout << tensors.size() << '\n';
  for (const auto& [name, tensor] : tensors) {
    std::cout << name << ' ' << static_cast<int>(tensor.dtype());
    for (const int64_t size : tensor.shape()) std::cout << ' ' << size;
    std::cout.put('\n').write(reinterpret_cast<const char*>(tensor.buffer().get()),
                              std::ssize(tensor.bytes()));
  }
}

double Time(const auto& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// The first call is not counted: it brings the data back into the CPU's caches.
std::vector<double> Repeat(double seconds, const auto& work) {
  work();
  std::vector<double> times;
  while (seconds > 0) seconds -= times.emplace_back(Time(work));
  return times;
}

inline void WriteTimes(const std::vector<double>& times) {
  for (const double time : times) std::cout << time << ' ';
  std::cout << '\n';
}

}  // namespace kiln
