kiln_library(kiln_cli_values
  PUBLIC kiln_client kiln_tensor
  PRIVATE kiln_cli_terminal kiln_record nlohmann_json::nlohmann_json)
