kiln_op_test(conv_test)
