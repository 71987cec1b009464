find_package(simdjson CONFIG REQUIRED)

kiln_library(kiln_server_api
  PUBLIC kiln_server_call
  PRIVATE kiln_open_inference $<LINK_LIBRARY:WHOLE_ARCHIVE,kiln_grpc_protocols>
          simdjson::simdjson utf8_range::utf8_validity)
target_compile_definitions(kiln_server_api PRIVATE KILN_VERSION="${PROJECT_VERSION}")

# The schemas of /openapi.json, as a string literal.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS rest/openapi_schemas.json)
file(READ rest/openapi_schemas.json schemas)
file(CONFIGURE OUTPUT generated/openapi_schemas.inc CONTENT "R\"json(@schemas@)json\"" @ONLY)
target_include_directories(kiln_server_api PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
