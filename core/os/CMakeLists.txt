kiln_library(kiln_os
  PUBLIC kiln_errors absl::any_invocable absl::function_ref absl::synchronization absl::time
  PRIVATE absl::cleanup absl::crc32c)
