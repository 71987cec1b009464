// Times AdaGrad on one parameter and one thread, for train_update.py. Its argument is a folder with
// the FP32 files `weight` and `gradient`. For each line that it reads it prints the seconds of
//
//   update    a step, from a gradient that has been received
//   receive   taking a gradient from its message: the copy, its fingerprint and its peak
//   peak      finding a gradient's peak by itself
//   save      writing the weight back to its file

#include "core/optimizer/adagrad.h"

#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <string>

#include "core/ops/dnnl/primitive_cache.h"
#include "core/optimizer/config.h"

namespace kiln::train {
namespace {

Tensor Load(const std::filesystem::path& file, BufferPool& buffers) {
  const auto count = static_cast<int64_t>(std::filesystem::file_size(file) / sizeof(float));
  Tensor tensor = buffers.Allocate({DType::kFp32, {count}});
  std::ifstream(file, std::ios::binary)
      .read(reinterpret_cast<char*>(tensor.buffer().get()), std::ssize(tensor.bytes()));
  return tensor;
}

int Main(const std::filesystem::path& folder) {
  BufferPool buffers(256 << 20);
  PrimitiveCache primitives(0);
  Context context{buffers, primitives};
  const Budget budget{buffers, [&](absl::FunctionRef<void(Context&)> work) { work(context); }};
  const v1::AdaGradConfig config = *ParseConfig(R"({"lr_decay": 0.01})");

  Parameter parameter{.weight = Load(folder / "weight", buffers), .tuned = true};
  parameter.peaks.weight = Peak(parameter.weight.values<float>());
  parameter.state.sum = buffers.Allocate(parameter.weight.spec());
  std::ranges::fill(parameter.state.sum.mutable_values<float>(), 0.0F);
  const Gradient gradient{&parameter, Received::Of(Load(folder / "gradient", buffers))};

  for (std::string command; std::cin >> command;) {
    v1::Tensor message;
    Send("", gradient.received.values, message);
    v1::Tensor* const messages[] = {&message};
    const auto start = std::chrono::steady_clock::now();
    bool right = true;
    if (command == "update") {
      right = Descend(config, 0.1, {&gradient, 1}, budget).ok();
    } else if (command == "receive") {
      right = Receive(messages, false, budget).front().peak == gradient.received.peak;
    } else if (command == "peak") {
      right = Peak(gradient.received.values.values<float>()) == gradient.received.peak;
    } else {
      std::ofstream(folder / "weight", std::ios::binary)
          .write(reinterpret_cast<const char*>(parameter.weight.buffer().get()),
                 std::ssize(parameter.weight.bytes()));
    }
    if (!right) return EXIT_FAILURE;
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    std::cout << seconds.count() << '\n' << std::flush;
  }
  return EXIT_SUCCESS;
}

}  // namespace
}  // namespace kiln::train

int main(int argc, char** argv) { return argc == 2 ? kiln::train::Main(argv[1]) : EXIT_FAILURE; }
