# A program that only `./dev bench` builds, of NAME.cc, linked with the arguments after its name.
function(kiln_benchmark name)
  add_executable(bench_${name} EXCLUDE_FROM_ALL ${name}.cc)
  kiln_configure(bench_${name})
  target_link_libraries(bench_${name} PRIVATE ${ARGN})
  set_target_properties(bench_${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  add_dependencies(benchmarks bench_${name})
endfunction()

kiln_benchmark(runner kiln_ops)
kiln_benchmark(onednn kiln_tensor kiln_messages DNNL::dnnl)
kiln_benchmark(open_record kiln_record)
kiln_benchmark(adagrad kiln_optimizer)

# Generating is a target of its own, so that linting need not compile the result.
protobuf_generate(OUT_VAR messages PROTOS plain.proto)
protobuf_generate(OUT_VAR service PROTOS plain.proto LANGUAGE grpc
  GENERATE_EXTENSIONS .grpc.pb.h .grpc.pb.cc
  PLUGIN "protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>")
add_custom_target(bench_plain_generated DEPENDS ${messages} ${service})
add_dependencies(kiln_generated bench_plain_generated)

kiln_benchmark(plain gRPC::grpc++ protobuf::libprotobuf DNNL::dnnl)
target_sources(bench_plain PRIVATE ${messages} ${service})
target_include_directories(bench_plain SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(bench_plain bench_plain_generated)

kiln_benchmark(echo)
kiln_benchmark(load gRPC::grpc++)

add_library(bench_layer_norm MODULE EXCLUDE_FROM_ALL layer_norm.cc)
kiln_configure(bench_layer_norm)
target_link_libraries(bench_layer_norm PRIVATE DNNL::dnnl)
set_target_properties(bench_layer_norm PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
add_dependencies(benchmarks bench_layer_norm kiln-server)

add_library(bench_failing_fsync MODULE EXCLUDE_FROM_ALL failing_fsync.cc)
kiln_configure(bench_failing_fsync)
set_target_properties(bench_failing_fsync PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
add_dependencies(benchmarks bench_failing_fsync)
