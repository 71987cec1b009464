find_package(utf8_range CONFIG REQUIRED GLOBAL)
kiln_library(kiln_errors
  PUBLIC absl::cord absl::status absl::status_macros absl::statusor absl::str_format absl::strings
  PRIVATE utf8_range::utf8_validity)
