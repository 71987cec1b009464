kiln_library(kiln_cli_records
  PUBLIC kiln_cli_terminal kiln_importer kiln_record
  PRIVATE absl::flat_hash_map nlohmann_json::nlohmann_json)
