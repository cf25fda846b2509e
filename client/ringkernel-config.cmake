# For find_package(ringkernel). Link with ringkernel::client.
if(NOT TARGET ringkernel::client)
  get_filename_component(_ringkernel_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(ringkernel::client SHARED IMPORTED)
  set_target_properties(ringkernel::client PROPERTIES
    IMPORTED_LOCATION "${_ringkernel_prefix}/lib/libringkernel.so"
    IMPORTED_SONAME libringkernel.so
    INTERFACE_INCLUDE_DIRECTORIES "${_ringkernel_prefix}/include")
  unset(_ringkernel_prefix)
endif()
