kiln_library(kiln_store PUBLIC kiln_messages kiln_record absl::hash absl::log)
