find_package(nlohmann_json CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
kiln_test(text_test kiln_text nlohmann_json::nlohmann_json ZLIB::ZLIB)
