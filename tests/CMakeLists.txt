find_package(GTest CONFIG REQUIRED GLOBAL)
find_package(rapidcheck CONFIG REQUIRED)
include(GoogleTest)

# What the tests share: where their data is, and the frameworks.
add_library(kiln_testing STATIC support/files.cc)
kiln_configure(kiln_testing)
kiln_optimize_less(kiln_testing -O0)
target_compile_definitions(kiln_testing PRIVATE KILN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
# With protobuf, every test can share one precompiled header.
target_link_libraries(kiln_testing
  PUBLIC GTest::gmock_main GTest::gmock rapidcheck kiln_tensor protobuf::libprotobuf)

add_library(kiln_op_testing STATIC support/ops.cc)
kiln_configure(kiln_op_testing)
kiln_optimize_less(kiln_op_testing -O0)
target_link_libraries(kiln_op_testing PUBLIC kiln_testing kiln_ops)

add_library(kiln_graph_testing STATIC support/sketch.cc)
kiln_configure(kiln_graph_testing)
kiln_optimize_less(kiln_graph_testing -O0)
target_link_libraries(kiln_graph_testing PUBLIC kiln_op_testing kiln_model)

# One program of every source in the current folder, linked with the arguments after its name.
function(kiln_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_executable(${name} ${sources})
  kiln_configure(${name})
  kiln_unite(${name})
  # Optimizing test code costs more time than it saves.
  kiln_optimize_less(${name} -O0)
  target_link_libraries(${name} PRIVATE kiln_testing ${ARGN})
  if(KILN_THREAD_SANITIZER)
    target_link_libraries(${name} PRIVATE kiln_abseil_annotations)
  endif()
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
    PROPERTIES ENVIRONMENT RC_PARAMS=seed=1 LABELS ${name})
endfunction()

kiln_add_folders(core/*)
if(KILN_BUILD_PROGRAMS)
  # What `./dev bench` builds.
  add_custom_target(benchmarks)
  kiln_add_folders(*)
elseif(KILN_FUZZ)
  add_subdirectory(fuzz)
else()
  add_subdirectory(sanitizers)
endif()
