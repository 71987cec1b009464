find_package(nlohmann_json CONFIG REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED GLOBAL)
kiln_library(kiln_server_telemetry
  PUBLIC kiln_server_config prometheus-cpp::core
  PRIVATE absl::log_globals absl::log_initialize nlohmann_json::nlohmann_json)
