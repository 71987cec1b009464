kiln_library(kiln_cli_terminal
  PUBLIC kiln_errors absl::synchronization
  PRIVATE kiln_messages absl::str_format)
