kiln_test(training_test kiln_op_testing kiln_training absl::log_globals)
