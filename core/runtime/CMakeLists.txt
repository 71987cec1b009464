kiln_library(kiln_runtime
  PUBLIC kiln_model kiln_train absl::any_invocable absl::cord absl::log absl::time)
