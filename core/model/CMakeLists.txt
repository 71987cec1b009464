kiln_library(kiln_model
  PUBLIC kiln_importer kiln_passes kiln_store kiln_text
  PRIVATE kiln_image utf8_range::utf8_validity)
