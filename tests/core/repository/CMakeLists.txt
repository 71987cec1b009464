kiln_test(repository_test kiln_op_testing kiln_repository absl::log_globals)
