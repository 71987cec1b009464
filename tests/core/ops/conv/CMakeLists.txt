kiln_op_test(conv_test)

# On a CPU with AVX-512, this runs the BF16 kernels even if it lacks their instructions.
add_test(NAME conv_test.Bf16 COMMAND conv_test --gtest_filter=*AnyFusion:*Bf16*)
set_tests_properties(conv_test.Bf16 PROPERTIES ENVIRONMENT "KILN_EMULATE_BF16=1;RC_PARAMS=seed=3")
