find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
kiln_library(kiln_cli
  PUBLIC kiln_client gRPC::grpc++ kiln_tensor CLI11::CLI11
  PRIVATE kiln_importer kiln_record absl::flat_hash_map absl::str_format absl::synchronization
          nlohmann_json::nlohmann_json)

add_executable(kiln main.cc)
kiln_configure(kiln)
target_compile_definitions(kiln PRIVATE KILN_VERSION="${PROJECT_VERSION}")
target_link_libraries(kiln PRIVATE kiln_cli absl::log_globals)
