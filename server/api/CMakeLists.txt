kiln_library(kiln_server_api
  PUBLIC kiln_server_call
  PRIVATE kiln_open_inference $<LINK_LIBRARY:WHOLE_ARCHIVE,kiln_grpc_protocols>)
target_compile_definitions(kiln_server_api PRIVATE KILN_VERSION="${PROJECT_VERSION}")
