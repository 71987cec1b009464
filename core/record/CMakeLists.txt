find_package(nlohmann_json CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
# msgpack-cxx's own package file insists on Boost, which its parser and packer do without.
find_path(MSGPACK_INCLUDE_DIR msgpack/parse.hpp REQUIRED)

kiln_library(kiln_record
  PUBLIC kiln_os kiln_tensor
  PRIVATE absl::cleanup absl::flat_hash_map absl::flat_hash_set absl::function_ref
          nlohmann_json::nlohmann_json utf8_range::utf8_validity ZLIB::ZLIB)
target_include_directories(kiln_record SYSTEM PRIVATE ${MSGPACK_INCLUDE_DIR})
target_compile_definitions(kiln_record PRIVATE MSGPACK_NO_BOOST)
