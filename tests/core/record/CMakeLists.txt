find_package(nlohmann_json CONFIG REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
kiln_test(record_test kiln_record nlohmann_json::nlohmann_json OpenSSL::Crypto)
