kiln_test(tensor_test)
