# What every Kiln target has in common.

function(kiln_configure target)
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR})
  # No contraction: results must not depend on where the compiler chose to fuse a multiply and add.
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare -ffp-contract=off)
endfunction()

# A static library of every source under the current folder but main.cc. The arguments after its
# name go to target_link_libraries.
function(kiln_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  add_library(${name} STATIC ${sources})
  kiln_configure(${name})
  target_link_libraries(${name} ${ARGN})
endfunction()

# Adds every folder that matches `pattern` and has a CMakeLists.txt.
function(kiln_add_folders pattern)
  file(GLOB lists CONFIGURE_DEPENDS ${pattern}/CMakeLists.txt)
  foreach(list ${lists})
    cmake_path(GET list PARENT_PATH folder)
    add_subdirectory(${folder})
  endforeach()
endfunction()
