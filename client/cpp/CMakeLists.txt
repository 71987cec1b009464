kiln_library(kiln_client
  PUBLIC kiln_messages absl::cord absl::status absl::statusor absl::time
  PRIVATE kiln_services absl::status_macros absl::strings)
target_include_directories(kiln_client PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
