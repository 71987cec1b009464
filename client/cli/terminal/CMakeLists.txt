kiln_library(kiln_cli_terminal
  PUBLIC kiln_errors kiln_messages absl::synchronization
  PRIVATE absl::str_format utf8_range::utf8_validity)
