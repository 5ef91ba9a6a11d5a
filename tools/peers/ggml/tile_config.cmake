# Forces tile_config.h into ggml's AMX back end, once the including project has defined that.
set(TILE_CONFIG_HEADER ${CMAKE_CURRENT_LIST_DIR}/tile_config.h)
function(force_tile_config)
    get_target_property(folder ggml-cpu SOURCE_DIR)
    set_source_files_properties(${folder}/ggml-cpu/amx/mmq.cpp TARGET_DIRECTORY ggml-cpu
        PROPERTIES COMPILE_OPTIONS "-include;${TILE_CONFIG_HEADER}")
endfunction()
cmake_language(DEFER CALL force_tile_config)
