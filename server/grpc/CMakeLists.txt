kiln_library(kiln_server_grpc PUBLIC kiln_server_call gRPC::grpc++)
