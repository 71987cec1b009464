find_package(nlohmann_json CONFIG REQUIRED)
kiln_library(kiln_draft
  PUBLIC kiln_record
  PRIVATE absl::flat_hash_map absl::str_format nlohmann_json::nlohmann_json)
