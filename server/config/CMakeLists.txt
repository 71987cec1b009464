find_package(CLI11 CONFIG REQUIRED)
kiln_library(kiln_server_config PUBLIC kiln_engine PRIVATE kiln_importer CLI11::CLI11)
# It runs once, as the server starts, and CLI11 is slow to compile.
kiln_optimize_less(kiln_server_config -O1)
target_compile_definitions(kiln_server_config PRIVATE KILN_VERSION="${PROJECT_VERSION}")
