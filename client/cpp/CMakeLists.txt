# Also configures alone, or as a subdirectory of another project, with only gRPC installed.
cmake_minimum_required(VERSION 3.28)
if(NOT TARGET kiln_services)
  project(kiln_client LANGUAGES CXX)
  set(CMAKE_CXX_STANDARD 20)
  set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
  set(KILN_BUILD_PROGRAMS ON)
  find_package(absl CONFIG REQUIRED GLOBAL)
  add_subdirectory(../../protos protos EXCLUDE_FROM_ALL)
  # Nearly all of the time goes to reading protobuf's and gRPC's headers.
  set(CMAKE_UNITY_BUILD ON)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
  # Without it, absl::Mutex calls a function that a release build of Abseil may lack.
  add_compile_definitions(NDEBUG)
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS kiln/*.cc)
add_library(kiln_client STATIC ${sources})
add_library(kiln::client ALIAS kiln_client)
target_compile_features(kiln_client PUBLIC cxx_std_20)
target_include_directories(kiln_client PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
target_link_libraries(kiln_client
  PUBLIC kiln_messages absl::cord absl::status absl::status_macros absl::statusor absl::time
  PRIVATE kiln_services absl::cleanup absl::strings absl::synchronization
          utf8_range::utf8_validity)
if(TARGET kiln_tensor)
  kiln_configure(kiln_client)
  kiln_unite(kiln_client)
endif()

# What find_package(kiln) finds.
if(KILN_INSTALL)
  include(CMakePackageConfigHelpers)
  include(GNUInstallDirs)
  set(package ${CMAKE_INSTALL_LIBDIR}/cmake/kiln)
  set_target_properties(kiln_client PROPERTIES EXPORT_NAME client)
  set_target_properties(kiln_messages PROPERTIES EXPORT_NAME messages)
  set_target_properties(kiln_services PROPERTIES EXPORT_NAME services)
  install(TARGETS kiln_client kiln_messages kiln_services EXPORT kiln-targets
    INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  get_target_property(generated kiln_messages BINARY_DIR)
  install(DIRECTORY kiln ${generated}/kiln TYPE INCLUDE FILES_MATCHING PATTERN *.h
    PATTERN internal EXCLUDE)
  install(EXPORT kiln-targets NAMESPACE kiln:: DESTINATION ${package})
  write_basic_package_version_file(kiln-config-version.cmake
    VERSION ${kiln_VERSION} COMPATIBILITY SameMinorVersion)
  install(FILES kiln-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/kiln-config-version.cmake
    DESTINATION ${package})
endif()
