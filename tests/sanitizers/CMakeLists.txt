# Every build compiles these, so that they are linted and stay in step with Abseil.
add_library(kiln_abseil_annotations OBJECT abseil_annotations.cc)
kiln_configure(kiln_abseil_annotations)
kiln_optimize_less(kiln_abseil_annotations -O0)
target_link_libraries(kiln_abseil_annotations PRIVATE absl::synchronization ${CMAKE_DL_LIBS})

add_executable(sanitizer_canary canary.cc)
kiln_configure(sanitizer_canary)
kiln_optimize_less(sanitizer_canary -O0)
target_link_libraries(sanitizer_canary PRIVATE absl::synchronization)
set_target_properties(sanitizer_canary PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
if(KILN_THREAD_SANITIZER)
  target_link_libraries(sanitizer_canary PRIVATE kiln_abseil_annotations)
endif()
