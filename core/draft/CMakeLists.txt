find_package(nlohmann_json CONFIG REQUIRED)
kiln_library(kiln_draft_archive
  PUBLIC kiln_record
  PRIVATE absl::flat_hash_map absl::flat_hash_set absl::str_format nlohmann_json::nlohmann_json)

# Nothing refers to an architecture's file, which registers itself, so the linker must keep them all.
add_library(kiln_draft INTERFACE)
target_link_libraries(kiln_draft INTERFACE $<LINK_LIBRARY:WHOLE_ARCHIVE,kiln_draft_archive>)
