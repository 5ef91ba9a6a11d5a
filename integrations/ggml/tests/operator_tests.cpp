// Preloaded into llama.cpp's test-backend-ops, which by itself uses no extra buffer type. This puts
// the tensors under test into ours, and numbers the cases, so that a trace shows which reached us.

#include "host.h"

#include <dlfcn.h>

#define ORIGINAL(name) reinterpret_cast<decltype(&name)>(dlsym(RTLD_NEXT, #name))

// While it is set, ggml copies the graph for the reference.
static thread_local bool is_comparing = false;

ggml_backend_buffer_t ggml_backend_alloc_ctx_tensors(ggml_context * context, ggml_backend_t back_end) {
    if (is_comparing) {
        return ORIGINAL(ggml_backend_alloc_ctx_tensors)(context, back_end);
    }
    return ggml_backend_alloc_ctx_tensors_from_buft(context, extra_buffer_type("QGEMM"));
}

bool ggml_backend_compare_graph_backend(ggml_backend_t tested, ggml_backend_t reference, ggml_cgraph * graph,
                                        ggml_backend_eval_callback compare, void * data,
                                        const ggml_tensor * const * nodes, size_t count) {
    static int number = 0;
    number++;
    for (int index = 0; index < ggml_graph_n_nodes(graph); index++) {
        ggml_tensor * node = ggml_graph_node(graph, index);
        if (node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID) {
            ggml_format_name(node->src[0], "case %d", number);
        } else if (node->op == GGML_OP_FLASH_ATTN_EXT) {
            ggml_format_name(node, "case %d", number);
        }
    }
    is_comparing = true;
    const bool has_compared = ORIGINAL(ggml_backend_compare_graph_backend)(tested, reference, graph, compare, data, nodes, count);
    is_comparing = false;
    return has_compared;
}
