find_package(ZLIB REQUIRED)
kiln_test(importer_test kiln_op_testing kiln_importer kiln_model ZLIB::ZLIB)
# The expected outputs are NumPy's files. The rest of the command line needs gRPC, which the
# sanitizers' build of core does without.
target_sources(importer_test PRIVATE ${PROJECT_SOURCE_DIR}/client/cli/values/npy.cc)
