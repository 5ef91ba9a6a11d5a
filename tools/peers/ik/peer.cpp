// ik_llama.cpp's ggml_mul_mat behind the functions of ../ggml/peer.cpp. Its ggml has an older interface.

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <vector>

#include "ggml.h"
#include "iqk/iqk_quantize.h"

namespace {

constexpr size_t kHugePage = 2 << 20;

struct Free {
    void operator()(ggml_context *context) const { ggml_free(context); }
    void operator()(char *memory) const { std::free(memory); }
};

// Room for so many tensors. qgemm asks for huge pages, so this gets them too.
struct Arena {
    Arena(size_t tensors, size_t bytes) {
        bytes = GGML_PAD(bytes + tensors * 2 * ggml_tensor_overhead() + ggml_graph_overhead(), kHugePage);
        memory.reset(static_cast<char *>(std::aligned_alloc(kHugePage, bytes)));
        if (!memory) return;
#ifdef MADV_HUGEPAGE
        madvise(memory.get(), bytes, MADV_HUGEPAGE);
#endif
        context.reset(ggml_init({bytes, memory.get(), false}));
    }

    std::unique_ptr<char, Free> memory;
    std::unique_ptr<ggml_context, Free> context;
};

// The numbers that mean the same there.
bool has_type(uint32_t type) { return type <= GGML_TYPE_BF16 || type == GGML_TYPE_MXFP4 || type == GGML_TYPE_Q1_0_G128; }

}  // namespace

struct Weights {
    Arena arena;
    bool repacks;
    std::vector<ggml_tensor *> copies;
};

struct Product {
    Arena arena;
    const Weights *weights;
    size_t turn = 0;
    ggml_tensor *y = nullptr;
    ggml_cgraph *graph = nullptr;
    ggml_cplan plan = {};
    std::vector<uint8_t> work = {};
};

extern "C" {

Weights *peer_weights(uint32_t type, size_t n, size_t k, size_t copies, const char *buffer) {
    const bool repacks = std::strcmp(buffer, "CPU_REPACK") == 0;
    if (!has_type(type) || (!repacks && std::strcmp(buffer, "CPU") != 0)) return nullptr;
    std::unique_ptr<Weights> weights(new Weights{{copies, copies * n * ggml_row_size(ggml_type(type), k)}, repacks, {}});
    if (!weights->arena.context) return nullptr;
    for (size_t copy = 0; copy < copies; ++copy) {
        weights->copies.push_back(ggml_new_tensor_2d(weights->arena.context.get(), ggml_type(type), k, n));
    }
    return weights.release();
}

// Repacking changes a tensor's type, so this is called once.
void peer_fill_weights(Weights *weights, const void *blocks) {
    for (ggml_tensor *copy : weights->copies) {
        std::memcpy(copy->data, blocks, ggml_nbytes(copy));
        if (weights->repacks) iqk_repack_tensor(copy);
    }
}

void peer_free_weights(Weights *weights) { delete weights; }

Product *peer_product(const Weights *weights, const float *x_values, size_t m, size_t threads) {
    ggml_tensor *first = weights->copies[0];
    std::unique_ptr<Product> product(new Product{{2, m * (first->ne[0] + first->ne[1]) * sizeof(float)}, weights});
    ggml_context *context = product->arena.context.get();
    if (!context) return nullptr;
    ggml_tensor *x = ggml_new_tensor_2d(context, GGML_TYPE_F32, first->ne[0], m);
    std::memcpy(x->data, x_values, ggml_nbytes(x));
    product->y = ggml_mul_mat(context, first, x);
    product->graph = ggml_new_graph(context);
    ggml_build_forward_expand(product->graph, product->y);
    product->plan = ggml_graph_plan(product->graph, threads);
    product->work.resize(product->plan.work_size);
    product->plan.work_data = product->work.data();
    return product.release();
}

bool peer_run(Product *product) {
    const auto &copies = product->weights->copies;
    product->y->src[0] = copies[product->turn++ % copies.size()];
    return ggml_graph_compute(product->graph, &product->plan) == GGML_STATUS_SUCCESS;
}

// Its threads are OpenMP's, which cannot be paused. So it is timed on one.
void peer_pause(Product *) {}

const float *peer_output(const Product *product) { return static_cast<const float *>(product->y->data); }

void peer_free_product(Product *product) { delete product; }
}
