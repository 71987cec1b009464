// Layer norm behind gRPC as one would first write it: the sync API, `repeated bytes` and default
// settings. Kiln's cost is stated as a fraction of this server's, so neither tune nor slow it.
//
//   bench_plain ROWS LENGTH WEIGHTS
//
// The file WEIGHTS is gamma and then beta, in FP32.

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <cstdint>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "plain.grpc.pb.h"
#include "tests/bench/layer_norm.h"

namespace {

class Service final : public plain::Plain::Service {
 public:
  Service(int64_t rows, int64_t length, const std::string& weights)
      : bytes_(rows * length * sizeof(float)), kernel_(rows, length), weights_(2 * length) {
    std::ifstream file(weights, std::ios::binary);
    file.read(reinterpret_cast<char*>(weights_.data()),
              static_cast<std::streamsize>(weights_.size() * sizeof(float)));
    if (!file) throw std::runtime_error("cannot read gamma and beta from " + weights);
  }

  grpc::Status LayerNorm(grpc::ServerContext* /*context*/, const plain::Tensors* request,
                         plain::Tensors* reply) override {
    if (request->contents_size() != 1 || request->contents(0).size() != bytes_) {
      return {grpc::StatusCode::INVALID_ARGUMENT, "expected one tensor of the server's shape"};
    }
    std::string& y = *reply->add_contents();
    y.resize(bytes_);
    kernel_.Run(request->contents(0).data(), weights_.data(), y.data());
    return grpc::Status::OK;
  }

 private:
  size_t bytes_;
  kiln::bench::LayerNorm kernel_;
  std::vector<float> weights_;
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw std::runtime_error("expected ROWS LENGTH WEIGHTS");
  Service service(std::stoll(argv[1]), std::stoll(argv[2]), argv[3]);
  int port = 0;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.RegisterService(&service);
  const auto server = builder.BuildAndStart();
  if (server == nullptr) throw std::runtime_error("cannot listen");
  std::cerr << "ready: grpc=127.0.0.1:" << port << '\n';
  server->Wait();
  return 0;
} catch (const std::exception& error) {
  std::cerr << "bench_plain: " << error.what() << '\n';
  return 1;
}
