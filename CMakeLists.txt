cmake_minimum_required(VERSION 3.18...3.30)
project(ringkernel VERSION ${SKBUILD_PROJECT_VERSION} LANGUAGES CXX)

set(RINGKERNEL_SANITIZER "" CACHE STRING "thread or address, to build with that sanitizer")

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(Threads REQUIRED)
include(CheckIPOSupported)
include(CMakePackageConfigHelpers)
check_ipo_supported(RESULT can_link_time_optimise)

set(native ringkernel/_native_src)

# A client and a server must have been built from the same copies of these.
set(wire_id "")
foreach(file cuda_src/ringkernel/wire/wire.h ${native}/remote_stream.cpp client/src/offer.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(SHA256 ${CMAKE_CURRENT_SOURCE_DIR}/${file} digest)
  string(SHA256 wire_id "${wire_id}${digest}")
endforeach()

function(set_up target)
  target_include_directories(${target} PRIVATE cuda_src)
  target_link_libraries(${target} PRIVATE Threads::Threads)
  target_compile_features(${target} PRIVATE cxx_std_17)
  target_compile_options(${target} PRIVATE -Wall -Wextra -fno-strict-aliasing)
  target_compile_definitions(${target} PRIVATE RK_WIRE_ID="${wire_id}")
  if(RINGKERNEL_SANITIZER)
    target_compile_options(${target} PRIVATE -g -O1 -fsanitize=${RINGKERNEL_SANITIZER})
    target_link_options(${target} PRIVATE -fsanitize=${RINGKERNEL_SANITIZER})
  else()
    # One call crosses four source files.
    set_target_properties(${target} PROPERTIES INTERPROCEDURAL_OPTIMIZATION ${can_link_time_optimise})
  endif()
endfunction()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${native}/*.cpp)
Python_add_library(_native MODULE WITH_SOABI ${sources})
set_up(_native)
target_link_libraries(_native PRIVATE Python::NumPy ${CMAKE_DL_LIBS})
set_target_properties(_native PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

file(GLOB sources CONFIGURE_DEPENDS client/src/*.cpp)
add_library(client SHARED ${sources}
  ${native}/remote_stream.cpp ${native}/residency.cpp ${native}/ring.cpp ${native}/wide_cells.cpp)
set_up(client)
target_include_directories(client PRIVATE client/include ${native})
target_compile_options(client PRIVATE -fno-semantic-interposition)
# Symbols are bound when it is loaded, so that no call waits for the dynamic linker.
target_link_options(client PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/client/exports.map LINKER:-z,now)
set_target_properties(client PROPERTIES OUTPUT_NAME ringkernel)
configure_file(client/ringkernel.pc.in ringkernel.pc @ONLY)
write_basic_package_version_file(ringkernel-config-version.cmake COMPATIBILITY AnyNewerVersion)

install(TARGETS _native DESTINATION ringkernel)
install(DIRECTORY cuda_src docs ptx DESTINATION ringkernel)
install(FILES README.md DESTINATION ringkernel)
install(TARGETS client DESTINATION ringkernel/client/lib)
install(DIRECTORY client/include DESTINATION ringkernel/client)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ringkernel.pc DESTINATION ringkernel/client/lib/pkgconfig)
install(FILES client/ringkernel-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/ringkernel-config-version.cmake
  DESTINATION ringkernel/client/lib/cmake/ringkernel)
