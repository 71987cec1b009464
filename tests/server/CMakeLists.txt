# The end-to-end tests cover the rest of the server.
kiln_test(server_test kiln_op_testing kiln_server_grpc)
