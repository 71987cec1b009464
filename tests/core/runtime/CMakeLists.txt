kiln_test(runtime_test kiln_op_testing kiln_runtime absl::log_globals)
