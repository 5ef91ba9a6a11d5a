// qgemm inside a real ggml. The oracle is that ggml, with the same weights in its plain buffer type.

#include "host.h"

#include <ggml-backend-impl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cfenv>
#include <functional>
#include <map>
#include <thread>

ggml_backend_reg_t mock_gpu();

namespace {

constexpr int n = 200, k = 512, stacked = 4;
constexpr long mebibyte = 1 << 20;

using Graph = std::function<ggml_tensor *(ggml_context *, ggml_tensor * weights)>;

ggml_backend_buffer_type_t qgemm() {
    ggml_backend_buffer_type_t type = extra_buffer_type("QGEMM");
    EXPECT(type != nullptr);
    return type;
}

struct Model {
    ggml_context_ptr context = new_context();
    ggml_tensor * weights;
    ggml_backend_buffer_ptr buffer;

    Model(ggml_backend_buffer_type_t place, ggml_type type, int count = 1, int rows = n)
        : weights(ggml_new_tensor_3d(context.get(), type, k, rows, count)), buffer(allocate_weights(context.get(), place)) {
        ggml_set_name(weights, "a \"name\"");
    }

    Floats run(const Graph & graph, int threads = 3, bool is_reference = false) const {
        const auto inputs = new_context();
        return compute(inputs.get(), graph(inputs.get(), weights), threads, is_reference);
    }
};

ggml_tensor * floats(ggml_context * c, int a, int b, int d = 1, int e = 1) {
    return ggml_new_tensor_4d(c, GGML_TYPE_F32, a, b, d, e);
}

Graph product(int rows) {
    return [=](ggml_context * c, ggml_tensor * w) { return ggml_mul_mat(c, w, floats(c, k, rows)); };
}

Graph mixture(int rows_per_token, int slots, int tokens) {
    return [=](ggml_context * c, ggml_tensor * w) {
        ggml_tensor * ids = ggml_new_tensor_2d(c, GGML_TYPE_I32, 4, tokens);
        return ggml_mul_mat_id(c, w, floats(c, k, rows_per_token, tokens), ggml_view_2d(c, ids, slots, tokens, ids->nb[1], 0));
    };
}

void products() {
    const std::pair<int, Graph> graphs[] = {
        {1, product(1)},
        {1, product(21)},
        {1, [](auto c, auto w) { return ggml_mul_mat(c, w, ggml_view_2d(c, floats(c, k + 3, 5), k, 5, 4 * (k + 3), 8)); }},
        {1, [](auto c, auto w) { return ggml_mul_mat(c, w, ggml_permute(c, floats(c, k, 2, 3), 0, 2, 1, 3)); }},
        {stacked, [](auto c, auto w) { return ggml_mul_mat(c, w, floats(c, k, 2, 2 * stacked, 2)); }},
        {stacked, mixture(1, 2, 9)},
        {stacked, mixture(3, 3, 1)},
        {stacked, mixture(2, 4, 3)},
    };
    for (ggml_type type : {GGML_TYPE_Q4_0, GGML_TYPE_Q4_1, GGML_TYPE_Q5_0, GGML_TYPE_Q5_1, GGML_TYPE_Q8_0, GGML_TYPE_Q2_K,
                           GGML_TYPE_Q3_K, GGML_TYPE_Q4_K, GGML_TYPE_Q5_K, GGML_TYPE_Q6_K, GGML_TYPE_IQ4_NL,
                           GGML_TYPE_IQ4_XS, GGML_TYPE_MXFP4, GGML_TYPE_NVFP4, GGML_TYPE_IQ1_S, GGML_TYPE_IQ1_M,
                           GGML_TYPE_IQ2_XXS, GGML_TYPE_IQ2_XS, GGML_TYPE_IQ2_S, GGML_TYPE_IQ3_XXS, GGML_TYPE_IQ3_S,
                           GGML_TYPE_TQ1_0, GGML_TYPE_TQ2_0, GGML_TYPE_Q1_0, GGML_TYPE_Q2_0, GGML_TYPE_F8_E4M3,
                           GGML_TYPE_BF16, GGML_TYPE_F16}) {
        for (int count : {1, stacked}) {
            const Model stock(ggml_backend_cpu_buffer_type(), type, count), ours(qgemm(), type, count);
            const Bytes blocks = random_blocks(stock.weights);
            set(stock.weights, blocks);
            set(ours.weights, blocks);
            for (const auto & graph : graphs) {
                current_case = ggml_type_name(type) + (" in graph " + std::to_string(&graph - graphs));
                if (graph.first == count) {
                    const Floats expected = stock.run(graph.second, 3, true), actual = ours.run(graph.second);
                    // ggml sums in another order, so its own bits would mean that it did the work.
                    EXPECT(is_close(actual, expected) && actual != expected);
                    EXPECT(ours.run(graph.second, 1) == actual);
                }
            }
            // Weights that were not offered are multiplied where they lie, unless there are few rows.
            const Graph many = count > 1 ? mixture(1, 2, 90) : product(40), few = count > 1 ? mixture(1, 2, 1) : product(1);
            EXPECT(stock.run(many) == ours.run(many) && stock.run(few) != ours.run(few));
            EXPECT(get<char>(ours.weights) == blocks);
        }
    }
    // What ggml has repacked is no longer in its type's order.
    const Model stock(ggml_backend_cpu_buffer_type(), GGML_TYPE_Q4_0), repacked(extra_buffer_type("CPU_REPACK"), GGML_TYPE_Q4_0);
    for (const Model * model : {&stock, &repacked}) {
        set(model->weights, random_blocks(model->weights));
    }
    EXPECT(is_close(repacked.run(product(40)), stock.run(product(40), 3, true)));
}

// Anything else that is done with our weights gives ggml's very bits, and so does a product after it.
void other_operations() {
    const Graph graphs[] = {
        [](auto c, auto w) { return ggml_get_rows(c, w, ggml_new_tensor_1d(c, GGML_TYPE_I32, 3)); },
        [](auto c, auto w) { return product(3)(c, ggml_view_2d(c, w, k, 100, w->nb[1], 7 * w->nb[1])); },
        // A step of training: the gradient of X.
        [](auto c, auto w) { return ggml_out_prod(c, w, ggml_transpose(c, product(3)(c, w))); },
        [](auto c, auto w) { return product(3)(c, ggml_cpy(c, floats(c, k, n), w)); },
    };
    for (const Graph & graph : graphs) {
        current_case = "graph " + std::to_string(&graph - graphs);
        const Model stock(ggml_backend_cpu_buffer_type(), GGML_TYPE_Q8_0), ours(qgemm(), GGML_TYPE_Q8_0);
        set(stock.weights, random_blocks(stock.weights));
        set(ours.weights, random_blocks(stock.weights));
        EXPECT(ours.run(graph) == stock.run(graph));
        EXPECT(ours.run(product(2)) == stock.run(product(2)));
    }
}

void attention() {
    qgemm();
    for (ggml_type type : {GGML_TYPE_F16, GGML_TYPE_Q8_0, GGML_TYPE_Q4_1, GGML_TYPE_MXFP4}) {
        for (int tokens : {1, 19}) {
            const auto run = [&](int threads, bool is_reference) {
                const auto context = new_context();
                ggml_context * c = context.get();
                const auto cache = [&](int size) { return ggml_permute(c, ggml_new_tensor_4d(c, type, size, 2, 300, 2), 0, 2, 1, 3); };
                ggml_tensor * q = ggml_permute(c, floats(c, 96, 6, tokens, 2), 0, 2, 1, 3), * keys = cache(96), * values = cache(64);
                ggml_tensor * y = ggml_flash_attn_ext(c, q, keys, values, ggml_new_tensor_2d(c, GGML_TYPE_F16, 300, tokens + 1), 0.7, 3, 5);
                ggml_flash_attn_ext_add_sinks(y, ggml_new_tensor_1d(c, GGML_TYPE_F32, 6));
                return compute(c, y, threads, is_reference);
            };
            current_case = ggml_type_name(type) + (", " + std::to_string(tokens));
            const Floats expected = run(1, true), actual = run(3, false);
            EXPECT(is_close(actual, expected));
            EXPECT(type == GGML_TYPE_MXFP4 || (actual != expected && run(1, false) == actual));
        }
    }
}

void as_a_guest() {
    const Model model(qgemm(), GGML_TYPE_Q4_K);
    set(model.weights, random_blocks(model.weights));
    const Floats expected = model.run(product(40));
    std::vector<std::thread> contexts;
    for (int threads : {1, 2, 5}) {
        contexts.emplace_back([&, threads] {
            for (int time = 0; time < 20; time++) {
                EXPECT(model.run(product(40), threads) == expected);
            }
        });
    }
    for (std::thread & context : contexts) {
        context.join();
    }

    // X is a weight here, so that it is made before the rounding mode changes.
    const Model x(ggml_backend_cpu_buffer_type(), GGML_TYPE_F32);
    set(x.weights, random_floats(n * k));
    const Graph graph = [&](auto c, auto w) { return ggml_mul_mat(c, w, x.weights); };
    const Floats nearest = model.run(graph);
    std::fesetround(FE_UPWARD);
    EXPECT(model.run(graph) == nearest);
    volatile float one = 1, little = 1e-20f;
    EXPECT(one + little > one);
    std::fesetround(FE_TONEAREST);
}

// Two thirds of the matrices' bytes are taken.
void loading() {
    const auto context = new_context();
    ggml_context * c = context.get();
    const auto offered = [&](ggml_type type, int rows) { return product(512)(c, ggml_new_tensor_2d(c, type, k, rows)); };
    ggml_tensor * embedding = ggml_new_tensor_2d(c, GGML_TYPE_Q8_0, k, n);
    EXPECT(!offer(qgemm(), ggml_get_rows(c, embedding, ggml_new_tensor_1d(c, GGML_TYPE_I32, 512))));
    EXPECT(!offer(qgemm(), offered(GGML_TYPE_F32, 512)));
    EXPECT(!offer(qgemm(), offered(GGML_TYPE_Q8_K, 1)));
    EXPECT(offer(qgemm(), offered(GGML_TYPE_F16, 2048)));
    const Model model(qgemm(), GGML_TYPE_F16, 1, 2048);
    set(model.weights, random_blocks(model.weights));
    model.run(product(7));
}

bool takes(ggml_backend_buffer_type_t place, ggml_type type) {
    const auto context = new_context();
    return offer(place, product(512)(context.get(), ggml_new_tensor_2d(context.get(), type, k, 64)));
}

void run_as_stock() {
    extra_buffer_type("CPU_REPACK");
    const Model model(ggml_backend_cpu_buffer_type(), GGML_TYPE_Q8_0);
    set(model.weights, random_blocks(model.weights));
    model.run(product(2));
}

// Nothing has started the CPU back end yet.
void planning_first() {
    const ggml_context_ptr context(ggml_init({1 << 20, nullptr, false}));
    ggml_tensor * ones = ggml_set_f32(floats(context.get(), 8, 1), 1), * sum = ggml_mul_mat(context.get(), ones, ones);
    ggml_cgraph * graph = ggml_new_graph(context.get());
    ggml_build_forward_expand(graph, sum);
    EXPECT(ggml_graph_compute_with_ctx(context.get(), graph, 2) == GGML_STATUS_SUCCESS && ggml_get_f32_1d(sum, 0) == 8);
    qgemm();
}

void declined() {
    EXPECT(!takes(qgemm(), GGML_TYPE_Q8_0));
    run_as_stock();
}

void unknown_version() {
    ggml_backend_reg_by_name("CPU")->api_version = 99;
    EXPECT(extra_buffer_type("QGEMM") == nullptr);
    run_as_stock();
}

// A GPU keeps every product that ggml's own extra types would have left it.
void beside_a_gpu() {
    ggml_backend_register(mock_gpu());
    for (ggml_type type : {GGML_TYPE_Q4_0, GGML_TYPE_Q5_1}) {
        EXPECT(takes(qgemm(), type) == (type == GGML_TYPE_Q4_0));
        EXPECT(takes(extra_buffer_type("CPU_REPACK"), type) == (type == GGML_TYPE_Q4_0));
    }
    const Model model(qgemm(), GGML_TYPE_Q4_0);
}

void few_addresses() {
    const rlimit limit = {rlim_t(memory("VmSize") + 1024 * mebibyte), RLIM_INFINITY};
    EXPECT(setrlimit(RLIMIT_AS, &limit) == 0 && ftruncate(fileno(std::tmpfile()), 500 * mebibyte) == 0);
    declined();
}

void unloading() {
    const long before = memory("RssAnon");
    // Many small experts, and one large matrix.
    for (int count : {512, 1}) {
        const Model model(qgemm(), GGML_TYPE_F16, count, 65536 / count);
        set(model.weights, Bytes(ggml_nbytes(model.weights), 1));
        model.run(count > 1 ? mixture(1, 2, 2) : product(1));
        EXPECT(std::abs(memory("RssAnon") - before - 64 * mebibyte) < 8 * mebibyte);
    }
    EXPECT(memory("RssAnon") - before < 4 * mebibyte);
}

// llama.cpp locks its other weights before or after it sets ours.
void locking() {
    for (int turn = 0; turn < 6; turn++) {
        static char others[4096];
        const int order = turn % 3;
        {
            // F32 is not packed.
            EXPECT(takes(qgemm(), GGML_TYPE_F16));
            const Model model(qgemm(), turn < 3 ? GGML_TYPE_F16 : GGML_TYPE_F32, 1, 1024);
            EXPECT(order != 1 || mlock(others, 1) == 0);
            set(model.weights, random_blocks(model.weights));
            EXPECT(order != 2 || mlock(others, 1) == 0);
            model.run(product(1));
            EXPECT((memory("VmLck") > mebibyte) == (order > 0));
        }
        EXPECT(munlock(others, 1) == 0 && memory("VmLck") == 0);
    }
}

// The buffer is larger than memory, but only one of its tensors is ever set.
void too_large() {
    const auto context = new_context();
    ggml_new_tensor_1d(context.get(), GGML_TYPE_I8, memory("MemTotal", "/proc/meminfo"));
    ggml_tensor * weights = ggml_new_tensor_2d(context.get(), GGML_TYPE_F16, k, 16384);
    const auto buffer = allocate_weights(context.get(), qgemm());
    ggml_tensor * rows = ggml_view_2d(context.get(), weights, k, 9, weights->nb[1], weights->nb[1]);
    EXPECT(ggml_backend_view_init(rows) == GGML_STATUS_SUCCESS);

    const Model stock(ggml_backend_cpu_buffer_type(), GGML_TYPE_F16, 1, 16384);
    const Bytes blocks = random_blocks(weights);
    set(stock.weights, blocks);
    char path[] = "model-XXXXXX";
    const int file = mkstemp(path), header = 96;
    EXPECT(pwrite(file, blocks.data(), blocks.size(), header) == ssize_t(blocks.size()));
    void * mapping = mmap(nullptr, header + blocks.size(), PROT_READ, MAP_SHARED, file, 0);
    const long before = memory("RssAnon");
    ggml_backend_tensor_set(weights, static_cast<char *>(mapping) + header, 0, blocks.size());
    EXPECT(memory("RssAnon") - before < 4 * mebibyte);
    EXPECT(munmap(mapping, header + blocks.size()) == 0 && close(file) == 0 && unlink(path) == 0);

    EXPECT(stock.run([&](auto c, auto) { return product(2)(c, weights); }) == stock.run(product(2)));
    const Floats borrowed = stock.run([&](auto c, auto) { return product(40)(c, weights); });
    EXPECT(borrowed == stock.run(product(40)) && borrowed != stock.run(product(40), 3, true));
    const Graph on_rows = [](auto c, auto w) { return product(2)(c, ggml_view_2d(c, w, k, 9, w->nb[1], w->nb[1])); };
    EXPECT(stock.run([&](auto c, auto) { return product(2)(c, rows); }) == stock.run(on_rows));
}

}  // namespace

extern "C" int check(const char * name) {
    if (std::getenv("GGML_BACKEND_PATH")) {
        ggml_backend_load_all();
    }
    const std::map<std::string, void (*)()> checks = {
        {"products", products},         {"other_operations", other_operations},
        {"as_a_guest", as_a_guest},     {"loading", loading},
        {"run_as_stock", run_as_stock}, {"declined", declined},
        {"beside_a_gpu", beside_a_gpu}, {"unknown_version", unknown_version},
        {"unloading", unloading},       {"few_addresses", few_addresses},
        {"locking", locking},           {"too_large", too_large},
        {"attention", attention},       {"planning_first", planning_first},
    };
    checks.at(name)();
    return 0;
}
