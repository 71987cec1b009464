# What every Kiln target has in common.

function(kiln_configure target)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  # No contraction: results must not depend on where the compiler chose to fuse a multiply and add.
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare -ffp-contract=off)
endfunction()

# Compiles `target` with `level`, such as -O0, where the build would optimize it fully. Use no less
# than -O1 for a part of a program: the linker may take any unit's copy of an inline function.
function(kiln_optimize_less target level)
  string(TOUPPER "${CMAKE_BUILD_TYPE}" type)
  if("${CMAKE_CXX_FLAGS_${type}}" MATCHES "-O[23]")
    target_compile_options(${target} PRIVATE ${level})
    set_target_properties(${target} PROPERTIES KILN_OPTIMIZATION ${level})
  endif()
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

# Has the build fail if one of `files` includes a folder of Kiln's that `target` does not link, or
# includes gRPC or oneDNN without linking it itself. `libraries` are those that it links, and must
# have been defined already, which is what keeps the folders in order.
function(kiln_check_includes target files libraries)
  cmake_path(RELATIVE_PATH CMAKE_CURRENT_SOURCE_DIR BASE_DIRECTORY ${PROJECT_SOURCE_DIR}
    OUTPUT_VARIABLE allowed)
  foreach(library ${libraries})
    if(library MATCHES "^kiln_")
      get_target_property(folders ${library} KILN_FOLDERS)
      if(folders)
        list(APPEND allowed ${folders})
      endif()
    endif()
  endforeach()
  list(REMOVE_DUPLICATES allowed)
  set_target_properties(${target} PROPERTIES KILN_FOLDERS "${allowed}")
  if(libraries MATCHES "gRPC::")
    list(APPEND allowed grpc grpcpp)
  endif()
  if(libraries MATCHES "DNNL::")
    list(APPEND allowed oneapi)
  endif()
  set(script ${PROJECT_SOURCE_DIR}/cmake/check_includes.cmake)
  add_custom_command(OUTPUT includes_checked
    COMMAND ${CMAKE_COMMAND} "-DFILES=${files}" "-DALLOWED=${allowed}" -P ${script}
    COMMAND ${CMAKE_COMMAND} -E touch includes_checked
    DEPENDS ${files} ${script} COMMENT "Checking the includes of ${target}" VERBATIM)
  target_sources(${target} PRIVATE includes_checked)
endfunction()

# A static library of the current folder: every source under it, but for main.cc and the folders
# that have a CMakeLists.txt of their own. The arguments after its name go to target_link_libraries.
function(kiln_library name)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS *.cc *.h)
  file(GLOB others */CMakeLists.txt)
  foreach(other ${others})
    cmake_path(GET other PARENT_PATH folder)
    file(GLOB_RECURSE theirs ${folder}/*)
    list(REMOVE_ITEM files ${theirs})
  endforeach()
  set(sources ${files})
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$|\\.h$")
  add_library(${name} STATIC ${sources})
  kiln_configure(${name})
  kiln_unite(${name})
  target_link_libraries(${name} ${ARGN})
  kiln_check_includes(${name} "${files}" "${ARGN}")
endfunction()

# Like kiln_library, for a folder whose files register themselves. Nothing refers to such a file, so
# whatever links the library must keep all of it.
function(kiln_registry_library name)
  kiln_library(${name}_archive ${ARGN})
  add_library(${name} INTERFACE)
  target_link_libraries(${name} INTERFACE $<LINK_LIBRARY:WHOLE_ARCHIVE,${name}_archive>)
  get_target_property(folders ${name}_archive KILN_FOLDERS)
  set_target_properties(${name} PROPERTIES KILN_FOLDERS "${folders}")
endfunction()

# Adds every folder that matches `pattern` and has a CMakeLists.txt.
function(kiln_add_folders pattern)
  file(GLOB lists CONFIGURE_DEPENDS ${pattern}/CMakeLists.txt)
  foreach(list ${lists})
    cmake_path(GET list PARENT_PATH folder)
    add_subdirectory(${folder})
  endforeach()
endfunction()
