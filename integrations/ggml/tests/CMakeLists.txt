# The tests that need a real ggml. tools/scripts/test_ggml.py builds and runs them.
cmake_minimum_required(VERSION 3.20)
project(qgemm_in_ggml C CXX)

set(LLAMA_CPP "" CACHE PATH "The llama.cpp source tree")
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_subdirectory(${LLAMA_CPP}/ggml ggml)

include_directories(SYSTEM ${LLAMA_CPP}/ggml/src)
add_compile_options(-Wall -Wextra -Werror)

# A library, so that it can also be opened late and privately, as Python opens llama.cpp.
add_library(checks checks.cpp mock_gpu.cpp)
target_link_libraries(checks PUBLIC ggml)
add_executable(in_ggml main.cpp)
target_link_libraries(in_ggml PRIVATE checks)
