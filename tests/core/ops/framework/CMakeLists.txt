kiln_test(framework_test kiln_op_testing DNNL::dnnl)
