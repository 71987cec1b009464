find_package(ZLIB REQUIRED)
kiln_op_test(quantized_test kiln_record ZLIB::ZLIB)
