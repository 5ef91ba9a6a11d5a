// ggml_mul_mat and ggml_flash_attn_ext behind a few C functions, with all else done in advance.

#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <memory>
#include <vector>

#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-cpp.h"
#include "ggml-cpu.h"
#include "ggml.h"

namespace {

constexpr size_t kGraphNodes = 8;

ggml_context_ptr new_context(size_t bytes) { return ggml_context_ptr(ggml_init({bytes, nullptr, true})); }

ggml_backend_buffer_type_t buffer_type_called(const char *name) {
    if (std::strcmp(name, "CPU") == 0) return ggml_backend_cpu_buffer_type();
    ggml_backend_reg_t registry = ggml_backend_cpu_reg();
    auto list = reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(
        ggml_backend_reg_get_proc_address(registry, "ggml_backend_dev_get_extra_bufts"));
    for (auto *type = list(ggml_backend_reg_dev_get(registry, 0)); *type; ++type) {
        if (std::strcmp(ggml_backend_buft_name(*type), name) == 0) return *type;
    }
    return nullptr;
}

// A buffer type may hold a tensor that it has no kernel for.
bool can_multiply(ggml_tensor *weights) {
    const auto context = new_context(2 * ggml_tensor_overhead());
    ggml_tensor *x = ggml_new_tensor_2d(context.get(), GGML_TYPE_F32, weights->ne[0], 1);
    ggml_backend_dev_t device = ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0);
    return weights->extra && ggml_backend_dev_supports_op(device, ggml_mul_mat(context.get(), weights, x));
}

// qgemm asks for huge pages, so ggml gets them too.
void advise_huge_pages(ggml_backend_buffer_t buffer) {
#ifdef MADV_HUGEPAGE
    constexpr uintptr_t kHugePage = 2 << 20;
    const auto start = reinterpret_cast<uintptr_t>(ggml_backend_buffer_get_base(buffer));
    const uintptr_t first = (start + kHugePage - 1) / kHugePage * kHugePage;
    const uintptr_t end = (start + ggml_backend_buffer_get_size(buffer)) / kHugePage * kHugePage;
    if (first < end) madvise(reinterpret_cast<void *>(first), end - first, MADV_HUGEPAGE);
#else
    (void)buffer;
#endif
}

}  // namespace

struct Weights {
    ggml_context_ptr context;
    ggml_backend_buffer_ptr buffer;
    std::vector<ggml_tensor *> copies;
};

struct Product {
    const Weights *weights;
    size_t turn = 0;
    ggml_context_ptr context;
    ggml_backend_buffer_ptr buffer;
    ggml_tensor *y;
    ggml_cgraph *graph;
    ggml_threadpool *pool;
    ggml_cplan plan;
    std::vector<uint8_t> work;
};

static std::unique_ptr<Product> new_product(const Weights *weights) {
    auto product = std::make_unique<Product>();
    product->weights = weights;
    product->context = new_context(kGraphNodes * ggml_tensor_overhead() + ggml_graph_overhead_custom(kGraphNodes, false));
    return product;
}

// Gives the tensors memory, all zeros, and readies the graph of Y. Returns false if there is none.
static bool plan(Product &product, size_t threads) {
    product.buffer.reset(ggml_backend_alloc_ctx_tensors_from_buft(product.context.get(), ggml_backend_cpu_buffer_type()));
    if (!product.buffer) return false;
    ggml_backend_buffer_clear(product.buffer.get(), 0);
    product.graph = ggml_new_graph_custom(product.context.get(), kGraphNodes, false);
    ggml_build_forward_expand(product.graph, product.y);

    ggml_threadpool_params parameters = ggml_threadpool_params_default(threads);
    parameters.paused = true;
    product.pool = ggml_threadpool_new(&parameters);
    product.plan = ggml_graph_plan(product.graph, threads, product.pool);
    product.work.resize(product.plan.work_size);
    product.plan.work_data = product.work.data();
    return true;
}

extern "C" {

// Returns null if ggml has no such path for this type and shape, or no memory.
Weights *peer_weights(uint32_t type, size_t n, size_t k, size_t copies, const char *buffer) {
    ggml_log_set([](ggml_log_level, const char *, void *) {}, nullptr);
    ggml_cpu_init();
    auto buffer_type = buffer_type_called(buffer);
    if (!buffer_type) return nullptr;
    auto weights = std::make_unique<Weights>();
    weights->context = new_context(copies * ggml_tensor_overhead());
    for (size_t copy = 0; copy < copies; ++copy) {
        weights->copies.push_back(ggml_new_tensor_2d(weights->context.get(), ggml_type(type), k, n));
    }
    weights->buffer.reset(ggml_backend_alloc_ctx_tensors_from_buft(weights->context.get(), buffer_type));
    const bool is_plain = buffer_type == ggml_backend_cpu_buffer_type();
    if (!weights->buffer || (!is_plain && !can_multiply(weights->copies[0]))) return nullptr;
    advise_huge_pages(weights->buffer.get());
    return weights.release();
}

void peer_fill_weights(Weights *weights, const void *blocks) {
    for (ggml_tensor *copy : weights->copies) ggml_backend_tensor_set(copy, blocks, 0, ggml_nbytes(copy));
}

void peer_free_weights(Weights *weights) { delete weights; }

// Returns null if there is no memory.
Product *peer_product(const Weights *weights, const float *x_values, size_t m, size_t threads) {
    auto product = new_product(weights);
    ggml_tensor *x = ggml_new_tensor_2d(product->context.get(), GGML_TYPE_F32, weights->copies[0]->ne[0], m);
    product->y = ggml_mul_mat(product->context.get(), weights->copies[0], x);
    if (!plan(*product, threads)) return nullptr;
    ggml_backend_tensor_set(x, x_values, 0, ggml_nbytes(x));
    return product.release();
}

// A causal attention, laid out as llama.cpp does. A copy of the weights has K's tokens and then V's.
Product *peer_attention(const Weights *weights, const float *q_values, const size_t (&shape)[3], size_t threads) {
    auto product = new_product(weights);
    ggml_context *context = product->context.get();
    ggml_tensor *cache = weights->copies[0];
    const size_t m = shape[0], size = shape[2], depth = cache->ne[1] / 2;
    const auto half = [&](size_t offset) {
        return ggml_view_3d(context, cache, size, depth, cache->ne[0] / size, cache->nb[1], ggml_row_size(cache->type, size), offset);
    };
    ggml_tensor *q = ggml_new_tensor_3d(context, GGML_TYPE_F32, size, shape[1], m);
    ggml_tensor *mask = ggml_new_tensor_2d(context, GGML_TYPE_F16, depth, m);
    product->y = ggml_flash_attn_ext(context, ggml_permute(context, q, 0, 2, 1, 3), half(0), half(depth * cache->nb[1]), mask,
                                     1 / std::sqrt(float(size)), 0, 0);
    if (!plan(*product, threads)) return nullptr;
    ggml_backend_tensor_set(q, q_values, 0, ggml_nbytes(q));
    for (size_t token = 0; token < m; ++token) {
        auto *row = static_cast<ggml_fp16_t *>(mask->data) + token * depth;
        std::fill(row + depth - (m - 1 - token), row + depth, ggml_fp32_to_fp16(-INFINITY));
    }
    return product.release();
}

// Runs on the next copy of the weights. The pool keeps spinning afterwards.
bool peer_run(Product *product) {
    const auto &copies = product->weights->copies;
    ggml_tensor *copy = copies[product->turn++ % copies.size()], **sources = product->y->src;
    if (product->y->op == GGML_OP_MUL_MAT) {
        sources[0] = copy;
    } else {
        for (ggml_tensor *view : {sources[1], sources[2]}) view->data = static_cast<char *>(copy->data) + view->view_offs;
    }
    return ggml_graph_compute(product->graph, &product->plan) == GGML_STATUS_SUCCESS;
}

void peer_pause(Product *product) { ggml_threadpool_pause(product->pool); }

const float *peer_output(const Product *product) { return static_cast<const float *>(product->y->data); }

void peer_free_product(Product *product) {
    ggml_threadpool_free(product->pool);
    delete product;
}
}
