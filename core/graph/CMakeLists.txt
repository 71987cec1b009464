kiln_library(kiln_graph PUBLIC kiln_plan kiln_record)
