cmake_minimum_required(VERSION 3.20)
project(ik_bench C CXX)

set(IK_LLAMA_CPP "" CACHE PATH "The ik_llama.cpp source tree")

set(GGML_NATIVE ON CACHE BOOL "")
# Attention over rare cache types takes minutes to compile, and is not timed.
set(GGML_IQK_FA_ALL_QUANTS OFF CACHE BOOL "")
# The other ggml is loaded into the same process, so this one keeps its names to itself.
set(BUILD_SHARED_LIBS OFF CACHE BOOL "")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_subdirectory(${IK_LLAMA_CPP} ik EXCLUDE_FROM_ALL)

add_executable(ik_bench bench.cpp)
target_compile_features(ik_bench PRIVATE cxx_std_17)
target_link_libraries(ik_bench PRIVATE llama)

add_library(ik_peer SHARED peer.cpp)
target_compile_features(ik_peer PRIVATE cxx_std_17)
target_include_directories(ik_peer PRIVATE ${IK_LLAMA_CPP}/ggml/src)
target_link_libraries(ik_peer PRIVATE ggml)
target_link_options(ik_peer PRIVATE -Wl,--exclude-libs,ALL)
