find_package(nlohmann_json CONFIG REQUIRED)
kiln_test(image_test kiln_image hwy::hwy nlohmann_json::nlohmann_json ZLIB::ZLIB)
