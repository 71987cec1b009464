kiln_test(engine_test kiln_op_testing kiln_engine absl::log_globals)
