# Reading Abseil's, protobuf's and gRPC's headers takes a third of a cold build, so targets that
# are compiled alike read them once. CMAKE_DISABLE_PRECOMPILE_HEADERS turns this off.

# `owner` precompiles HEADERS, and those of SHARERS that this build has use the result.
function(kiln_precompile owner)
  cmake_parse_arguments(arg "" "" "HEADERS;SHARERS" ${ARGN})
  if(NOT TARGET ${owner})
    return()
  endif()
  target_precompile_headers(${owner} PRIVATE ${arg_HEADERS})
  foreach(target ${owner} ${arg_SHARERS})
    if(TARGET ${target})
      # A header must be used as it was compiled. The other two are what ccache needs.
      target_compile_options(${target} PRIVATE -ffp-contract=off
        $<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>
        "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
      if(NOT target STREQUAL owner)
        target_precompile_headers(${target} REUSE_FROM ${owner})
      endif()
    endif()
  endforeach()
endfunction()

set(base_headers
  <algorithm> <chrono> <filesystem> <functional> <map> <ranges> <span> <thread>
  <absl/container/flat_hash_map.h> <absl/container/flat_hash_set.h> <absl/status/statusor.h>
  <absl/strings/str_format.h> <absl/strings/str_join.h> <absl/strings/str_split.h>)
set(message_headers ${base_headers}
  <google/protobuf/generated_message_tctable_impl.h> <google/protobuf/map_entry.h>
  <google/protobuf/map_field.h> <google/protobuf/message.h> <google/protobuf/wire_format.h>)

kiln_precompile(kiln_errors HEADERS ${base_headers}
  SHARERS kiln_os kiln_tensor kiln_record kiln_importer_archive)
kiln_precompile(kiln_messages HEADERS ${message_headers}
  SHARERS kiln_resources kiln_plan kiln_store kiln_optimizer kiln_graph kiln_passes kiln_model
    kiln_repository kiln_engine kiln_training kiln_open_inference kiln_health kiln_server_config
    kiln_server_telemetry kiln_server_access kiln_server_call kiln_server_api
    kiln_cli_terminal kiln_cli_values kiln_cli_records kiln_cli_commands)
# OpenMP changes the language.
kiln_precompile(kiln_ops_archive HEADERS ${message_headers} <oneapi/dnnl/dnnl.hpp>)
kiln_precompile(kiln_services
  HEADERS ${message_headers} <grpcpp/grpcpp.h> <grpcpp/impl/proto_utils.h>
  SHARERS kiln_client kiln_server_grpc kiln_server kiln-server)
get_property(op_tests GLOBAL PROPERTY KILN_OP_TESTS)
kiln_precompile(kiln_op_testing
  HEADERS ${message_headers} <random> <gmock/gmock.h> <gtest/gtest.h>
  SHARERS kiln_graph_testing ${op_tests})
