find_package(nlohmann_json CONFIG REQUIRED)
kiln_registry_library(kiln_importer
  PUBLIC kiln_record
  PRIVATE kiln_text absl::flat_hash_map absl::flat_hash_set nlohmann_json::nlohmann_json)
