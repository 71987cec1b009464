# What every Kiln target has in common.

function(kiln_configure target)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  # No contraction: results must not depend on where the compiler chose to fuse a multiply and add.
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare -ffp-contract=off)
endfunction()

# Where KILN_UNITY is on, compiles the sources of `target` as one unit a folder. Most of a
# file's time goes to the headers of protobuf, Abseil and gRPC, which are then read once. The price
# is that a name private to a file must be unique in its folder.
function(kiln_unite target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${KILN_UNITY} UNITY_BUILD_MODE GROUP
    UNITY_BUILD_RELOCATABLE ON)
  # GCC takes an included source for a header, where a private type would be a mistake.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    # Highway compiles a file once an instruction set, by having it include itself.
    file(STRINGS ${source} dispatched REGEX "hwy/foreach_target.h")
    if(NOT dispatched)
      cmake_path(GET source PARENT_PATH folder)
      cmake_path(GET folder FILENAME group)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()

# A static library of every source under the current folder but main.cc. The arguments after its
# name go to target_link_libraries.
function(kiln_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  add_library(${name} STATIC ${sources})
  kiln_configure(${name})
  kiln_unite(${name})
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
