# A folder may use only those before it.
foreach(folder config telemetry access call api grpc)
  add_subdirectory(${folder})
endforeach()

kiln_library(kiln_server
  PUBLIC kiln_server_api kiln_server_grpc gRPC::grpc++ prometheus-cpp::pull)

add_executable(kiln-server main.cc)
kiln_configure(kiln-server)
target_link_libraries(kiln-server PRIVATE kiln_server)
