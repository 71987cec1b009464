find_package(nlohmann_json CONFIG REQUIRED)
find_package(OpenSSL REQUIRED GLOBAL)
# cpp-httplib's own package file links the compression libraries, which downloads do without.
find_path(HTTPLIB_INCLUDE_DIR httplib.h REQUIRED)

kiln_library(kiln_hub
  PUBLIC kiln_os
  PRIVATE kiln_importer kiln_messages absl::cleanup nlohmann_json::nlohmann_json OpenSSL::SSL)
target_include_directories(kiln_hub SYSTEM PRIVATE ${HTTPLIB_INCLUDE_DIR})
target_compile_definitions(kiln_hub
  PRIVATE CPPHTTPLIB_OPENSSL_SUPPORT KILN_VERSION="${PROJECT_VERSION}")
# Its time goes to the network and to OpenSSL, and cpp-httplib is slow to compile.
kiln_optimize_less(kiln_hub -O1)
