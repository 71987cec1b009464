kiln_op_test(dense_test)
