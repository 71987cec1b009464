kiln_op_test(norm_test)
