# glowpy_add_model(NAME MODEL [OPTIONS flag...])
#
# Makes the library NAME, with NAME.h and the thread pool, and compiles it again when the model, its
# weights or its profile change. NAME_WEIGHTS is the path of the weights, unless they are embedded.
cmake_policy(VERSION 3.20)
find_program(GLOWPY_EXECUTABLE glowpy REQUIRED)

function(glowpy_add_model name model)
  cmake_parse_arguments(PARSE_ARGV 2 given "" "" OPTIONS)
  get_filename_component(model "${model}" ABSOLUTE)
  set(bundle "${CMAKE_CURRENT_BINARY_DIR}/${name}_bundle")
  set(made "${bundle}/${name}.o" "${bundle}/${name}.h")
  if(NOT CMAKE_SYSTEM_NAME MATCHES "^(Generic|Emscripten|WASI)")
    list(APPEND made "${bundle}/glowpy_threads.c")
  endif()

  add_custom_command(
    OUTPUT ${made}
    COMMAND "${GLOWPY_EXECUTABLE}" compile "${model}" -o "${bundle}" --name ${name}
            --depfile "${bundle}.d" ${given_OPTIONS}
    DEPENDS "${model}" "${GLOWPY_EXECUTABLE}"
    DEPFILE "${bundle}.d"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    VERBATIM)
  add_library(${name} STATIC ${made})
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE C POSITION_INDEPENDENT_CODE ON)
  target_include_directories(${name} INTERFACE "${bundle}")
  find_package(Threads)
  if(Threads_FOUND)
    target_link_libraries(${name} PUBLIC Threads::Threads)
  endif()
  set(${name}_WEIGHTS "${bundle}/${name}.weights.bin" PARENT_SCOPE)
endfunction()
