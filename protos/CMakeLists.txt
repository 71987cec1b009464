# kiln_messages needs only protobuf; kiln_services adds gRPC's stubs.
find_package(Protobuf CONFIG REQUIRED GLOBAL)

file(GLOB protos CONFIGURE_DEPENDS kiln/v1/*.proto)
add_library(kiln_messages STATIC)
protobuf_generate(TARGET kiln_messages PROTOS ${protos} IMPORT_DIRS ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(kiln_messages SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(kiln_messages PUBLIC protobuf::libprotobuf)

# Every generated header, for tools that read the sources without building them.
add_custom_target(kiln_generated DEPENDS kiln_messages)

if(KILN_BUILD_PROGRAMS)
  find_package(gRPC CONFIG REQUIRED GLOBAL)
  add_library(kiln_services STATIC)
  protobuf_generate(TARGET kiln_services LANGUAGE grpc
    PROTOS kiln/v1/inference.proto kiln/v1/models.proto
    IMPORT_DIRS ${CMAKE_CURRENT_SOURCE_DIR}
    GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc
    PLUGIN "protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>")
  target_link_libraries(kiln_services PUBLIC kiln_messages gRPC::grpc++)
  add_dependencies(kiln_generated kiln_services)
endif()
