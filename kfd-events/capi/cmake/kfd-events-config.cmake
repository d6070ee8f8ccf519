# find_package(kfd-events) gives kfd-events::kfd-events, and kfd-events::static.

if(TARGET kfd-events::kfd-events)
  return()
endif()

# The prefix is worked out from this file's place, so an installation can be moved.
get_filename_component(_kfd_events_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(kfd-events::kfd-events SHARED IMPORTED)
set_target_properties(kfd-events::kfd-events PROPERTIES
  IMPORTED_LOCATION "${_kfd_events_prefix}/lib/libkfdevents.so.1"
  IMPORTED_SONAME libkfdevents.so.1
  INTERFACE_INCLUDE_DIRECTORIES "${_kfd_events_prefix}/include")

# A plug-in that holds the library must stay loaded while the library's threads run.
add_library(kfd-events::static STATIC IMPORTED)
set_target_properties(kfd-events::static PROPERTIES
  IMPORTED_LOCATION "${_kfd_events_prefix}/lib/libkfdevents.a"
  INTERFACE_INCLUDE_DIRECTORIES "${_kfd_events_prefix}/include"
  INTERFACE_LINK_LIBRARIES "pthread;dl;m;rt;util"
  INTERFACE_LINK_OPTIONS "LINKER:-z,nodelete")

unset(_kfd_events_prefix)
