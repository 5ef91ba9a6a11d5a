cmake_minimum_required(VERSION 3.20)
project(qgemm_examples C CXX)

find_package(qgemm 0.1 REQUIRED)
find_package(OpenMP REQUIRED)
find_package(MPI COMPONENTS C)
add_compile_options(-Wall -Wextra -Wpedantic)

add_executable(product product.c)
target_link_libraries(product PRIVATE qgemm::static)

add_executable(feed_forward feed_forward.cpp)
target_compile_features(feed_forward PRIVATE cxx_std_17)
target_link_libraries(feed_forward PRIVATE qgemm::qgemm OpenMP::OpenMP_CXX)

if(MPI_C_FOUND)
  add_executable(tensor_parallel tensor_parallel.c)
  target_link_libraries(tensor_parallel PRIVATE qgemm::qgemm MPI::MPI_C m)
endif()
