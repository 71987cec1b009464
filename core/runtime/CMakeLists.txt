kiln_library(kiln_runtime PUBLIC kiln_model absl::any_invocable absl::cord absl::log absl::time)
