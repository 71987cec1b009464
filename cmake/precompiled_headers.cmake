# Reading Abseil's, protobuf's and gRPC's headers takes a third of a cold build, so targets that are
# compiled alike read them once. What a target links decides which headers it gets, so a new target
# needs no entry here. CMAKE_DISABLE_PRECOMPILE_HEADERS turns this off.

# The sets of headers, and the libraries whose flags each is compiled with.
set(base_headers
  <algorithm> <chrono> <filesystem> <functional> <map> <ranges> <span> <thread>
  <absl/container/flat_hash_map.h> <absl/container/flat_hash_set.h> <absl/status/statusor.h>
  <absl/strings/str_format.h> <absl/strings/str_join.h> <absl/strings/str_split.h>)
set(base_libraries absl::statusor)
set(protobuf_headers ${base_headers}
  <google/protobuf/generated_message_tctable_impl.h> <google/protobuf/map_entry.h>
  <google/protobuf/map_field.h> <google/protobuf/message.h> <google/protobuf/wire_format.h>)
set(protobuf_libraries protobuf::libprotobuf)
set(onednn_headers ${protobuf_headers} <oneapi/dnnl/dnnl.hpp>)
set(onednn_libraries ${protobuf_libraries} DNNL::dnnl OpenMP::OpenMP_CXX)
set(grpc_headers ${protobuf_headers} <grpcpp/grpcpp.h> <grpcpp/impl/proto_utils.h>)
set(grpc_libraries ${protobuf_libraries} gRPC::grpc++)
set(test_headers ${protobuf_headers} <random> <gmock/gmock.h> <gtest/gtest.h>)
set(test_libraries ${protobuf_libraries} GTest::gmock)

# Sets `result` to the targets that `folder` and its subfolders define.
function(kiln_targets_under folder result)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  get_directory_property(subfolders DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(subfolder ${subfolders})
    kiln_targets_under(${subfolder} more)
    list(APPEND targets ${more})
  endforeach()
  set(${result} ${targets} PARENT_SCOPE)
endfunction()

# Sets `result` to the libraries whose flags `target` is compiled with.
function(kiln_libraries_seen_by target result)
  set(seen "")
  get_property(pending TARGET ${target} PROPERTY LINK_LIBRARIES)
  list(LENGTH pending left)
  while(left)
    list(POP_FRONT pending library)
    string(REGEX REPLACE "^\\$<LINK_LIBRARY:[A-Z_]+,(.*)>$" "\\1" library "${library}")
    if(TARGET "${library}" AND NOT library IN_LIST seen)
      list(APPEND seen ${library})
      # Abseil's many libraries lead only to each other, and following them takes seconds.
      if(NOT library MATCHES "^absl::")
        get_property(more TARGET ${library} PROPERTY INTERFACE_LINK_LIBRARIES)
        list(APPEND pending ${more})
      endif()
    endif()
    list(LENGTH pending left)
  endwhile()
  set(${result} ${seen} PARENT_SCOPE)
endfunction()

# Sets `result` to the largest set of headers that `target` can use, or to nothing.
function(kiln_headers_for target result)
  set(${result} "" PARENT_SCOPE)
  kiln_libraries_seen_by(${target} seen)
  # OpenMP changes the language, so a header that was compiled without it is of no use.
  set(candidates test grpc protobuf base)
  if(OpenMP::OpenMP_CXX IN_LIST seen)
    set(candidates onednn)
  endif()
  foreach(candidate ${candidates})
    set(missing ${${candidate}_libraries})
    list(REMOVE_ITEM missing ${seen} "")
    if(NOT missing)
      set(${result} ${candidate} PARENT_SCOPE)
      return()
    endif()
  endforeach()
endfunction()

# Has `targets` share the set `headers`, compiled with `level`, which is an -O option or nothing.
function(kiln_precompile headers level targets)
  set(owner kiln_pch_${headers}${level})
  file(CONFIGURE OUTPUT pch/empty.cc CONTENT "")
  add_library(${owner} OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/pch/empty.cc)
  target_link_libraries(${owner} PRIVATE ${${headers}_libraries})
  target_compile_options(${owner} PRIVATE ${level})
  target_precompile_headers(${owner} PRIVATE ${${headers}_headers})
  foreach(target ${owner} ${targets})
    # A header must be used as it was compiled. The other two are what ccache needs.
    target_compile_options(${target} PRIVATE -ffp-contract=off
      $<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>
      "$<$<CXX_COMPILER_ID:Clang>:SHELL:-Xclang -fno-pch-timestamp>")
  endforeach()
  foreach(target ${targets})
    target_precompile_headers(${target} REUSE_FROM ${owner})
  endforeach()
endfunction()

function(kiln_precompile_all)
  kiln_targets_under(${PROJECT_SOURCE_DIR} targets)
  foreach(target ${targets})
    get_property(type TARGET ${target} PROPERTY TYPE)
    if(type MATCHES "^(EXECUTABLE|STATIC_LIBRARY|OBJECT_LIBRARY)$")
      kiln_headers_for(${target} headers)
      if(headers)
        get_property(level TARGET ${target} PROPERTY KILN_OPTIMIZATION)
        list(APPEND groups ${headers}${level})
        list(APPEND members_${headers}${level} ${target})
      endif()
    endif()
  endforeach()
  list(REMOVE_DUPLICATES groups)
  foreach(group ${groups})
    string(REGEX MATCH "^([a-z]+)(.*)$" _ ${group})
    list(LENGTH members_${group} count)
    # Precompiling costs more than it saves for one or two small targets with a level of their own.
    if("${CMAKE_MATCH_2}" STREQUAL "" OR count GREATER 2)
      kiln_precompile(${CMAKE_MATCH_1} "${CMAKE_MATCH_2}" "${members_${group}}")
    endif()
  endforeach()
endfunction()

kiln_precompile_all()
