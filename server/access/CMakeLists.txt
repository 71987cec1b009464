find_package(OpenSSL REQUIRED)
kiln_library(kiln_server_access PUBLIC kiln_server_config PRIVATE OpenSSL::Crypto)
