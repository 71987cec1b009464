find_package(CLI11 CONFIG REQUIRED)
kiln_library(kiln_server_config PUBLIC kiln_engine PRIVATE CLI11::CLI11)
target_compile_definitions(kiln_server_config PRIVATE KILN_VERSION="${PROJECT_VERSION}")
