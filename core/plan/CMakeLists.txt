kiln_library(kiln_plan PUBLIC kiln_ops)
