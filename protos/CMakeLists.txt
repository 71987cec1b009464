# kiln_messages needs only protobuf; kiln_services adds gRPC's stubs.
find_package(Protobuf CONFIG REQUIRED GLOBAL)

file(GLOB protos CONFIGURE_DEPENDS kiln/v1/*.proto)
add_library(kiln_messages STATIC)
protobuf_generate(TARGET kiln_messages PROTOS ${protos} IMPORT_DIRS ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(kiln_messages SYSTEM PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}>)
target_link_libraries(kiln_messages PUBLIC protobuf::libprotobuf)

# Every generated header, for tools that read the sources without building them.
add_custom_target(kiln_generated DEPENDS kiln_messages)

function(generate_stubs target)
  protobuf_generate(TARGET ${target} LANGUAGE grpc PROTOS ${ARGN}
    IMPORT_DIRS ${CMAKE_CURRENT_SOURCE_DIR}
    GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc
    PLUGIN "protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>")
  target_link_libraries(${target} PUBLIC gRPC::grpc++)
endfunction()

if(KILN_BUILD_PROGRAMS)
  find_package(gRPC CONFIG REQUIRED GLOBAL)
  add_library(kiln_services STATIC)
  generate_stubs(kiln_services kiln/v1/image.proto kiln/v1/inference.proto kiln/v1/models.proto
    kiln/v1/text.proto)
  target_link_libraries(kiln_services PUBLIC kiln_messages)
  add_dependencies(kiln_generated kiln_services)
endif()

if(KILN_BUILD_PROGRAMS OR KILN_FUZZ)
  # Apart, so that a program can link Kiln's client beside Triton's, which has these names too.
  add_library(kiln_open_inference STATIC)
  protobuf_generate(TARGET kiln_open_inference PROTOS inference/open_inference.proto
    IMPORT_DIRS ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(kiln_open_inference PUBLIC protobuf::libprotobuf)
  target_include_directories(kiln_open_inference SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})

  # Link all of it: only reflection looks v1alpha up, and by its name.
  add_library(kiln_grpc_protocols STATIC)
  protobuf_generate(TARGET kiln_grpc_protocols
    PROTOS health/health.proto reflection/v1.proto reflection/v1alpha.proto
    IMPORT_DIRS ${CMAKE_CURRENT_SOURCE_DIR})
  target_include_directories(kiln_grpc_protocols SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(kiln_grpc_protocols PUBLIC protobuf::libprotobuf)
  add_dependencies(kiln_generated kiln_open_inference kiln_grpc_protocols)
endif()
