# Like kiln_test, and runs the program a second time as on a CPU without AVX-512.
function(kiln_op_test name)
  kiln_test(${name} kiln_op_testing ${ARGN})
  add_test(NAME ${name}.Avx2 COMMAND ${name})
  set_tests_properties(${name}.Avx2 PROPERTIES ENVIRONMENT "ONEDNN_MAX_CPU_ISA=AVX2;RC_PARAMS=seed=2")
endfunction()

kiln_test(ops_test kiln_op_testing DNNL::dnnl)
kiln_add_folders(*)
