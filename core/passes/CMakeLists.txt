kiln_library(kiln_passes PUBLIC kiln_graph)
