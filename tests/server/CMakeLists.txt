# The parts of the server that need no gRPC. The end-to-end tests cover the rest.
kiln_test(server_test absl::any_invocable absl::time)
target_sources(server_test PRIVATE ${PROJECT_SOURCE_DIR}/server/call/read_slots.cc)
