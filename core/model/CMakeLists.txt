kiln_library(kiln_model PUBLIC kiln_ops kiln_record absl::crc32c absl::log)
