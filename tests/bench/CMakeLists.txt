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
kiln_benchmark(open_record kiln_record)
