# Also configures alone, or as a subdirectory of another project, with only gRPC installed.
cmake_minimum_required(VERSION 3.28)
if(NOT TARGET kiln_services)
  project(kiln_client LANGUAGES CXX)
  set(CMAKE_CXX_STANDARD 20)
  set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
  set(KILN_BUILD_PROGRAMS ON)
  find_package(absl CONFIG REQUIRED GLOBAL)
  add_subdirectory(../../protos protos EXCLUDE_FROM_ALL)
endif()

add_library(kiln_client STATIC kiln/client.cc kiln/connection.cc kiln/tensors.cc kiln/transfer.cc)
target_compile_features(kiln_client PUBLIC cxx_std_20)
target_include_directories(kiln_client PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(kiln_client
  PUBLIC kiln_messages absl::cord absl::status absl::statusor absl::time
  PRIVATE kiln_services absl::cleanup absl::status_macros absl::strings)
if(COMMAND kiln_configure)
  kiln_configure(kiln_client)
  kiln_unite(kiln_client)
endif()
