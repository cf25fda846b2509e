cmake_minimum_required(VERSION 3.18)
project(threads LANGUAGES CXX)

find_package(ringkernel 0.1 REQUIRED)
find_package(Threads REQUIRED)

add_executable(threads threads.cpp)
target_include_directories(threads PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(threads PRIVATE ringkernel::client Threads::Threads)
