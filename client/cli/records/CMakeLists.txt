kiln_library(kiln_cli_records
  PUBLIC kiln_cli_terminal kiln_record
  PRIVATE kiln_importer absl::flat_hash_map nlohmann_json::nlohmann_json)
