kiln_library(kiln_model
  PUBLIC kiln_importer kiln_passes kiln_store kiln_text
  PRIVATE utf8_range::utf8_validity)
