kiln_library(kiln_tensor PUBLIC kiln_errors absl::inlined_vector absl::synchronization)
