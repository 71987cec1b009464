find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
kiln_library(kiln_server
  PUBLIC kiln_runtime kiln_services prometheus-cpp::pull absl::log_initialize absl::log_globals
  PRIVATE kiln_open_inference gRPC::grpc++_reflection CLI11::CLI11 nlohmann_json::nlohmann_json
    OpenSSL::Crypto)
target_compile_definitions(kiln_server PRIVATE KILN_VERSION="${PROJECT_VERSION}")

add_executable(kiln-server main.cc)
kiln_configure(kiln-server)
target_link_libraries(kiln-server PRIVATE kiln_server kiln_health)
