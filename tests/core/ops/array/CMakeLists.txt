kiln_op_test(array_test)
