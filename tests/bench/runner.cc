// Runs and times one op for runner.py. It is a process of its own because the peers bring their own
// protobuf and Abseil.
//
//   bench_runner 'OP { ATTRIBUTES }' THREADS
//
// It reads the weights and the inputs from standard input, then answers commands until that ends.
// commands.h says how lists and tensors are written.
//
//   outputs          the list of output tensors
//   run SECONDS      the times of calls, repeated for that long
//   memcpy SECONDS   the same for a copy of the first input
//   sweep CALLS      the time of each call, a call being a list of `NAME SHAPE`
//   cache            the primitive cache's bytes

#include <google/protobuf/text_format.h>

#include <cstring>
#include <deque>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "core/ops/dnnl/primitive_cache.h"
#include "core/ops/module.h"
#include "tests/bench/commands.h"

namespace kiln {
namespace {

constexpr size_t kIdleBufferBytes = size_t{512} << 20;
constexpr size_t kPrimitiveBytes = size_t{64} << 20;

void Require(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <typename T>
T Require(absl::StatusOr<T> result) {
  Require(result.status());
  return *std::move(result);
}

// `inputs`, with some of them cut down to the shapes that standard input gives.
NamedTensors ReadReshaped(NamedTensors inputs) {
  for (int left = Read<int>(); left > 0; --left) {
    const auto name = Read<std::string>();
    Tensor* input = inputs.Find(name);
    if (input == nullptr) throw std::runtime_error(name + " is not an input");
    const TensorSpec spec{input->dtype(), ReadShape()};
    if (spec.elements() > input->elements()) throw std::runtime_error(name + " cannot grow");
    *input = Tensor(spec, input->buffer());
  }
  return inputs;
}

// What the server does for a request, from shape inference on.
NamedTensors Call(const Module& module, const NamedTensors& inputs, Context context) {
  NamedSpecs specs;
  for (const auto& [name, tensor] : inputs) specs.Add(name, tensor.spec());
  const Outline outline = Require(module.Infer(specs, {}));
  NamedTensors outputs;
  for (const auto& [name, spec] : outline.outputs)
    outputs.Add(name, context.buffers.Allocate(spec));
  Require(module.Run(inputs, outputs, context));
  return outputs;
}

void Serve(const std::string& text, int threads) {
  v1::Op op;
  if (!google::protobuf::TextFormat::ParseFromString(text, &op)) {
    throw std::runtime_error("not an op: " + text);
  }
  std::deque<std::string> names;
  const NamedTensors weights = ReadTensors(names);
  const NamedTensors inputs = ReadTensors(names);
  const auto module = Require(Module::Create(op, weights));
  BufferPool buffers(kIdleBufferBytes);
  PrimitiveCache primitives(kPrimitiveBytes);
  const Context context{buffers, primitives, threads};

  // Reading flushes the previous answer, since std::cin is tied to std::cout.
  for (std::string command; std::cin >> command;) {
    if (command == "outputs") {
      WriteTensors(Call(*module, inputs, context));
    } else if (command == "run") {
      WriteTimes(Repeat(Read<double>(), [&] { Call(*module, inputs, context); }));
    } else if (command == "memcpy") {
      const auto source = inputs[0].value.bytes();
      const Buffer copy = buffers.Allocate(source.size());
      WriteTimes(
          Repeat(Read<double>(), [&] { std::memcpy(copy.get(), source.data(), source.size()); }));
    } else if (command == "sweep") {
      std::vector<NamedTensors> calls(Read<size_t>());
      for (NamedTensors& call : calls) call = ReadReshaped(inputs);
      std::vector<double> times;
      times.reserve(calls.size());
      for (const auto& call : calls) times.push_back(Time([&] { Call(*module, call, context); }));
      WriteTimes(times);
    } else if (command == "cache") {
      std::cout << primitives.bytes() << '\n';
    } else {
      throw std::runtime_error("unknown command " + command);
    }
  }
}

}  // namespace
}  // namespace kiln

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("expected an op and a number of threads");
  std::ios::sync_with_stdio(false);
  kiln::Serve(argv[1], std::stoi(argv[2]));
  return 0;
} catch (const std::exception& error) {
  std::cerr << "bench_runner: " << error.what() << '\n';
  return 1;
}
