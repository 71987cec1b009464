kiln_library(kiln_optimizer PUBLIC kiln_ops kiln_record absl::cord PRIVATE hwy::hwy)
