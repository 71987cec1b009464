kiln_library(kiln_tasks PUBLIC kiln_engine kiln_image kiln_text)
