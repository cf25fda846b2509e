cmake_minimum_required(VERSION 3.18...3.30)
project(ringkernel LANGUAGES CXX)

set(RINGKERNEL_SANITIZER "" CACHE STRING "thread or address, to build with that sanitizer")

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(Threads REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ringkernel/_native_src/*.cpp)
Python_add_library(_native MODULE WITH_SOABI ${sources})
target_include_directories(_native PRIVATE cuda_src)
target_link_libraries(_native PRIVATE Python::NumPy Threads::Threads ${CMAKE_DL_LIBS})
target_compile_features(_native PRIVATE cxx_std_17)
target_compile_options(_native PRIVATE -Wall -Wextra -fno-strict-aliasing)
set_target_properties(_native PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

if(RINGKERNEL_SANITIZER)
  target_compile_options(_native PRIVATE -g -O1 -fsanitize=${RINGKERNEL_SANITIZER})
  target_link_options(_native PRIVATE -fsanitize=${RINGKERNEL_SANITIZER})
else()
  # One call crosses four source files.
  include(CheckIPOSupported)
  check_ipo_supported(RESULT can_link_time_optimise)
  set_target_properties(_native PROPERTIES INTERPROCEDURAL_OPTIMIZATION ${can_link_time_optimise})
endif()

install(TARGETS _native DESTINATION ringkernel)
install(DIRECTORY cuda_src docs ptx DESTINATION ringkernel)
