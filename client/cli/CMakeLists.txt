find_package(nlohmann_json CONFIG REQUIRED)

# Each may include only those before it.
add_subdirectory(terminal)
add_subdirectory(values)
add_subdirectory(records)
add_subdirectory(commands)

add_executable(kiln main.cc)
kiln_configure(kiln)
target_compile_definitions(kiln PRIVATE KILN_VERSION="${PROJECT_VERSION}")
target_link_libraries(kiln PRIVATE kiln_cli_commands)
