cmake_minimum_required(VERSION 3.20)
project(ik_bench C CXX)

set(IK_LLAMA_CPP "" CACHE PATH "The ik_llama.cpp source tree")

set(GGML_NATIVE ON CACHE BOOL "")
# Attention over rare cache types takes minutes to compile, and is not timed.
set(GGML_IQK_FA_ALL_QUANTS OFF CACHE BOOL "")
add_subdirectory(${IK_LLAMA_CPP} ik EXCLUDE_FROM_ALL)

add_executable(ik_bench bench.cpp)
target_compile_features(ik_bench PRIVATE cxx_std_17)
target_link_libraries(ik_bench PRIVATE llama)
