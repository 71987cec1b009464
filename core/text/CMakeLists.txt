# Cargo builds rust/ in a folder that every preset shares, and each takes its own copy. RUSTONIG_...
# has it compile Oniguruma rather than link the machine's.
find_program(CARGO cargo REQUIRED NO_CACHE)
set(KILN_CARGO_TARGET_DIR ${PROJECT_SOURCE_DIR}/build/cargo)
if(DEFINED ENV{CARGO_TARGET_DIR})
  set(KILN_CARGO_TARGET_DIR $ENV{CARGO_TARGET_DIR})
endif()
set(manifest ${CMAKE_CURRENT_SOURCE_DIR}/rust/Cargo.toml)
set(archive ${CMAKE_CURRENT_BINARY_DIR}/libkiln_tokenizer.a)
file(GLOB_RECURSE rust_sources CONFIGURE_DEPENDS rust/src/*.rs)
add_custom_command(OUTPUT ${archive}
  COMMAND ${CMAKE_COMMAND} -E env RUSTONIG_SYSTEM_LIBONIG=0
          cargo build --quiet --release --manifest-path ${manifest} --target-dir ${KILN_CARGO_TARGET_DIR}
  COMMAND ${CMAKE_COMMAND} -E copy ${KILN_CARGO_TARGET_DIR}/release/libkiln_tokenizer.a ${archive}
  DEPENDS ${manifest} ${rust_sources} COMMENT "Building the tokenizer's Rust library" VERBATIM)

find_package(Threads REQUIRED)
kiln_library(kiln_text PUBLIC absl::statusor PRIVATE kiln_os)
target_sources(kiln_text PRIVATE ${archive})
target_link_libraries(kiln_text PRIVATE ${archive} Threads::Threads ${CMAKE_DL_LIBS})
# Most of the archive is for training tokenizers, and is never called.
target_link_options(kiln_text INTERFACE LINKER:--gc-sections)
# The `kiln` command only lists a tokenizer's files, and so needs none of the archive.
target_compile_options(kiln_text PRIVATE -ffunction-sections)
