kiln_library(kiln_model PUBLIC kiln_passes kiln_store)
