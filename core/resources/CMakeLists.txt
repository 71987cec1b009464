kiln_library(kiln_resources PUBLIC kiln_ops kiln_record)
