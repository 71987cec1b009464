kiln_library(kiln_train PUBLIC kiln_ops kiln_record absl::cord PRIVATE hwy::hwy)
