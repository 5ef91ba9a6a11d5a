cmake_minimum_required(VERSION 3.20)
project(ggml_peer C CXX)

set(LLAMA_CPP "" CACHE PATH "The llama.cpp source tree")

# ggml at its best: this CPU's instructions, and both of its tuned matrix paths.
set(GGML_NATIVE ON CACHE BOOL "")
set(GGML_LLAMAFILE ON CACHE BOOL "")
set(GGML_CPU_REPACK ON CACHE BOOL "")
# Its own pool spins between products and can be paused while qgemm is timed. OpenMP's cannot.
set(GGML_OPENMP OFF CACHE BOOL "")
set(BUILD_SHARED_LIBS ON CACHE BOOL "")
add_subdirectory(${LLAMA_CPP}/ggml ggml)
include(tile_config.cmake)

add_library(ggml_peer SHARED peer.cpp)
target_compile_features(ggml_peer PRIVATE cxx_std_17)
target_compile_options(ggml_peer PRIVATE -Wall -Wextra -Werror)
target_link_libraries(ggml_peer PRIVATE ggml ggml-base ggml-cpu)
