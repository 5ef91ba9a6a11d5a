# Compiles qgemm into the ggml of any project, which needs no change. It needs cargo and CMake 3.19:
#
#     cmake -B build -DCMAKE_PROJECT_INCLUDE=QGEMM/integrations/ggml/qgemm.cmake
include_guard(GLOBAL)

set(QGEMM_PROFILE release CACHE STRING "The cargo profile that qgemm is built in")
set(QGEMM_TARGET_DIR ${CMAKE_BINARY_DIR}/qgemm CACHE PATH "Where cargo builds qgemm")

function(qgemm_add_library folder)
    find_program(QGEMM_CARGO cargo REQUIRED)
    string(REGEX REPLACE "^dev$" debug profile_folder ${QGEMM_PROFILE})
    set(name ${CMAKE_STATIC_LIBRARY_PREFIX}qgemm_ggml${CMAKE_STATIC_LIBRARY_SUFFIX})
    set(library ${QGEMM_TARGET_DIR}/${profile_folder}/${name})
    add_custom_target(qgemm_cargo
        COMMAND ${QGEMM_CARGO} rustc --locked --package qgemm-ggml --crate-type staticlib
            --no-default-features --features vtune --profile ${QGEMM_PROFILE} --target-dir ${QGEMM_TARGET_DIR}
        WORKING_DIRECTORY ${folder} BYPRODUCTS ${library} USES_TERMINAL VERBATIM)
    # With what Rust's standard library needs.
    set(QGEMM_LIBRARIES ${library} ${CMAKE_DL_LIBS}
        "$<$<PLATFORM_ID:Windows>:ws2_32$<SEMICOLON>userenv$<SEMICOLON>ntdll>" PARENT_SCOPE)
endfunction()

function(qgemm_join_cpu_back_ends)
    if(NOT TARGET ggml)
        message(FATAL_ERROR "qgemm: this project does not build ggml")
    endif()
    get_target_property(ggml_folder ggml SOURCE_DIR)
    get_directory_property(back_ends DIRECTORY ${ggml_folder} BUILDSYSTEM_TARGETS)
    list(FILTER back_ends INCLUDE REGEX "^ggml-cpu")
    list(FILTER back_ends EXCLUDE REGEX "-feats$")
    set(main_source ${ggml_folder}/ggml-cpu/ggml-cpu.cpp)
    file(STRINGS ${main_source} hook REGEX "ggml_cpu_init\\(\\)")
    if(NOT back_ends OR NOT hook)
        message(FATAL_ERROR "qgemm: this ggml has no CPU back end that calls ggml_cpu_init")
    endif()

    set(folder ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
    qgemm_add_library(${folder})
    # The back end then starts thin.cpp, which starts the rest of it.
    set_property(SOURCE ${main_source} DIRECTORY ${ggml_folder} APPEND
        PROPERTY COMPILE_DEFINITIONS ggml_cpu_init=qgemm_cpu_init)
    set_property(SOURCE ${ggml_folder}/ggml-cpu/traits.cpp DIRECTORY ${ggml_folder} APPEND
        PROPERTY COMPILE_DEFINITIONS ggml_backend_cpu_get_extra_buffer_types=qgemm_extra_buffer_types)
    get_target_property(ggml_type ggml TYPE)
    foreach(back_end ${back_ends})
        target_sources(${back_end} PRIVATE ${folder}/thin.cpp)
        add_dependencies(${back_end} qgemm_cargo)
        target_link_libraries(${back_end} PRIVATE ${QGEMM_LIBRARIES})
        # The list of devices is in `ggml`, which links to the back end. Only static libraries may
        # link to each other.
        if(ggml_type STREQUAL STATIC_LIBRARY)
            target_link_libraries(${back_end} PRIVATE ggml)
        else()
            set(name $<IF:$<PLATFORM_ID:Windows>,$<TARGET_FILE_NAME:ggml>,$<TARGET_SONAME_FILE_NAME:ggml>>)
            set_property(SOURCE ${folder}/thin.cpp DIRECTORY ${ggml_folder}
                PROPERTY COMPILE_DEFINITIONS QGEMM_REGISTRY="${name}")
        endif()
    endforeach()
endfunction()

cmake_language(DEFER DIRECTORY ${CMAKE_SOURCE_DIR} CALL qgemm_join_cpu_back_ends)
