cmake_minimum_required(VERSION 3.16)
project(kfd-kokkos CXX)

find_package(kfd-events 0.1 REQUIRED)

add_library(kfd_kokkos MODULE kfd_kokkos.cpp)
target_compile_features(kfd_kokkos PRIVATE cxx_std_17)
target_link_libraries(kfd_kokkos PRIVATE kfd-events::kfd-events)
