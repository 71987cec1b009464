# Any other build only compiles the fuzzers, which keeps them in step with what they call.
function(kiln_fuzzer name source)
  if(KILN_FUZZ)
    add_executable(fuzz_${name} ${source})
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz_${name} OBJECT ${source})
    kiln_optimize_less(fuzz_${name} -O0)
  endif()
  kiln_configure(fuzz_${name})
  target_link_libraries(fuzz_${name} PRIVATE ${ARGN})
endfunction()

find_package(nlohmann_json CONFIG REQUIRED)
kiln_fuzzer(http http_fuzzer.cc kiln_server_api kiln_server_http absl::check
  nlohmann_json::nlohmann_json)
kiln_fuzzer(image image_fuzzer.cc kiln_image)
kiln_fuzzer(manifest manifest_fuzzer.cc kiln_model absl::check)
kiln_fuzzer(npy npy_fuzzer.cc kiln_tensor)
kiln_fuzzer(record record_fuzzer.cc kiln_record)

if(KILN_FUZZ)
  # The rest of the command line needs gRPC, which this build does without.
  target_sources(fuzz_npy PRIVATE ${PROJECT_SOURCE_DIR}/client/cli/values/npy.cc)
  # The name that fuzz_record is called by chooses its reader.
  file(MAKE_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
  foreach(reader msgpack json bincode burnpack safetensors gzip)
    file(CREATE_LINK fuzz_record ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/fuzz_${reader} SYMBOLIC)
    add_custom_target(fuzz_${reader} DEPENDS fuzz_record)
  endforeach()
endif()
