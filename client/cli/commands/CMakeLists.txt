find_package(CLI11 CONFIG REQUIRED)
kiln_library(kiln_cli_commands
  PRIVATE kiln_cli_records kiln_cli_values kiln_hub kiln_importer absl::log_globals CLI11::CLI11)
