# A folder may use only those before it.
foreach(folder config telemetry access call api http)
  add_subdirectory(${folder})
endforeach()
# The fuzzers take the folders above, and have no gRPC.
if(NOT KILN_BUILD_PROGRAMS)
  return()
endif()
add_subdirectory(grpc)

kiln_library(kiln_server
  PUBLIC kiln_server_api kiln_server_grpc kiln_server_http gRPC::grpc++ prometheus-cpp::pull)

add_executable(kiln-server main.cc)
kiln_configure(kiln-server)
target_link_libraries(kiln-server PRIVATE kiln_server)
