find_package(utf8_range CONFIG REQUIRED GLOBAL)
kiln_library(kiln_tensor
  PUBLIC absl::inlined_vector absl::status absl::status_macros absl::statusor absl::str_format
         absl::strings absl::synchronization
  PRIVATE utf8_range::utf8_validity)
