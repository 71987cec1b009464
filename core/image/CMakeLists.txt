find_package(hwy CONFIG REQUIRED GLOBAL)
find_package(JPEG REQUIRED GLOBAL)
find_package(PNG REQUIRED GLOBAL)
find_package(ZLIB REQUIRED GLOBAL)
kiln_library(kiln_image
  PUBLIC kiln_errors kiln_messages absl::function_ref
  PRIVATE hwy::hwy JPEG::JPEG PNG::PNG ZLIB::ZLIB)
