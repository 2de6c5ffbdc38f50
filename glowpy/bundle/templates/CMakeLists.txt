# After add_subdirectory(), link to @NAME@, and to glowpy_threads if you use its pool.
# Once you edit this file, glowpy leaves it alone.
cmake_minimum_required(VERSION 3.16)
project(@NAME@ LANGUAGES C)

# With -DGLOWPY_SHARED=ON it is a shared library.
set(kind STATIC)
if(GLOWPY_SHARED)
  set(kind SHARED)
endif()
add_library(@NAME@ ${kind} "${CMAKE_CURRENT_SOURCE_DIR}/@NAME@.o")
set_target_properties(@NAME@ PROPERTIES LINKER_LANGUAGE C WINDOWS_EXPORT_ALL_SYMBOLS ON)
target_include_directories(@NAME@ INTERFACE "${CMAKE_CURRENT_SOURCE_DIR}")

# The rest needs an operating system, and bundles for bare metal lack its files.
if(NOT EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/glowpy_threads.c")
  return()
endif()

# Every bundle has this pool, and a program needs it once.
find_package(Threads)
if(Threads_FOUND AND NOT TARGET glowpy_threads)
  add_library(glowpy_threads STATIC EXCLUDE_FROM_ALL glowpy_threads.c)
  set_target_properties(glowpy_threads PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_include_directories(glowpy_threads INTERFACE "${CMAKE_CURRENT_SOURCE_DIR}")
  target_link_libraries(glowpy_threads PUBLIC Threads::Threads)
endif()

# Built on its own, it also gives the program in main.c.
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  add_executable(glowpy_main main.c)
  set_target_properties(glowpy_main PROPERTIES OUTPUT_NAME @NAME@)
  target_link_libraries(glowpy_main PRIVATE @NAME@ glowpy_threads)
  if(EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/@NAME@.weights.bin")
    configure_file(@NAME@.weights.bin @NAME@.weights.bin COPYONLY)
  endif()
endif()
