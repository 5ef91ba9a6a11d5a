// What test-backend-ops leaves out: the back end under ggml's scheduler, as llama.cpp sets it up.
// tools/scripts/compare_llama_cpp.py builds and runs this, with the back end's path as its argument.
#include <ggml-alloc.h>
#include <ggml-backend-impl.h>
#include <ggml-cpp.h>
#include <ggml-cpu.h>

#include <cfenv>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <random>
#include <string>
#include <vector>

#define EXPECT(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

namespace {

constexpr int n = 512, k = 512, tokens = 40, experts = 4, threads = 3;

std::vector<float> floats(size_t count) {
    std::mt19937 generator(count);
    std::vector<float> values(count);
    for (float &value : values) value = std::uniform_real_distribution<float>(-1, 1)(generator);
    return values;
}

// By what it does, since fegetround asks only the x87.
bool rounds_up() {
    volatile float one = 1, little = 1e-20f;
    return one + little > one;
}

ggml_context_ptr new_context() { return ggml_context_ptr(ggml_init({1 << 20, nullptr, true})); }

// The results of a graph that uses one tensor in every way that a model might. `first` holds the
// tensor, which is set in `pieces`. `ours` gets the names of the results that it computed.
std::vector<std::vector<float>> run(ggml_backend_t first, ggml_backend_t cpu, ggml_type type,
                                    size_t pieces, std::string &ours, int rounding = FE_TONEAREST) {
    const auto weights = new_context(), context = new_context();
    ggml_tensor *w = ggml_new_tensor_2d(weights.get(), type, k, n);
    const ggml_backend_buffer_ptr buffer(ggml_backend_alloc_ctx_tensors(weights.get(), first));
    ggml_backend_buffer_set_usage(buffer.get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    std::vector<char> blocks(ggml_nbytes(w));
    ggml_quantize_chunk(type, floats(n * k).data(), blocks.data(), 0, n, k, nullptr);
    for (size_t piece = 0; piece < pieces; piece++) {
        const size_t start = blocks.size() * piece / pieces, end = blocks.size() * (piece + 1) / pieces;
        ggml_backend_tensor_set(w, &blocks[start], start, end - start);
    }

    ggml_context *c = context.get();
    ggml_tensor *input = ggml_new_tensor_2d(c, GGML_TYPE_F32, k, tokens);
    ggml_tensor *ids = ggml_new_tensor_2d(c, GGML_TYPE_I32, 1, tokens);
    ggml_set_input(input);
    ggml_set_input(ids);
    ggml_tensor *x = ggml_scale(c, input, 2), *half_x = ggml_view_2d(c, x, k / 2, tokens, x->nb[1], 0);
    const std::pair<const char *, ggml_tensor *> results[] = {
        {"plain", ggml_mul_mat(c, w, x)},
        {"rows", ggml_mul_mat(c, ggml_view_2d(c, w, k, 100, w->nb[1], 7 * w->nb[1]), x)},
        {"columns", ggml_mul_mat(c, ggml_view_2d(c, w, k / 2, n, w->nb[1], w->nb[1] / 2), half_x)},
        {"batches", ggml_mul_mat(c, w, ggml_permute(c, ggml_reshape_3d(c, x, k, 5, 8), 0, 2, 1, 3))},
        {"experts", ggml_mul_mat_id(c, ggml_reshape_3d(c, w, k, n / experts, experts),
                                    ggml_reshape_3d(c, x, k, 1, tokens), ids)},
        {"embedding", ggml_get_rows(c, w, ggml_reshape_1d(c, ids, tokens))},
        {"attention", ggml_mul_mat(c, x, x)},
        {"in-place", ggml_scale_inplace(c, ggml_mul_mat(c, w, x), 3)},
    };
    ggml_cgraph *graph = ggml_new_graph(c);
    for (const auto &[name, result] : results) {
        ggml_set_output(result);
        ggml_build_forward_expand(graph, result);
    }
    ggml_backend_t backends[] = {first, cpu};
    const ggml_backend_sched_ptr scheduler(
        ggml_backend_sched_new(backends, nullptr, first == cpu ? 1 : 2, 1024, false, true));
    EXPECT(ggml_backend_sched_alloc_graph(scheduler.get(), graph));
    std::vector<int32_t> chosen;
    for (int token = 0; token < tokens; token++) chosen.push_back(token * token % 7 % experts);
    // The second time, the graph is reused and the embedding has unpacked the weights.
    for (int time = 0; time < 2; time++) {
        ggml_backend_tensor_set(input, floats(k * tokens).data(), 0, ggml_nbytes(input));
        ggml_backend_tensor_set(ids, chosen.data(), 0, ggml_nbytes(ids));
        fesetround(rounding);
        EXPECT(ggml_backend_sched_graph_compute(scheduler.get(), graph) == GGML_STATUS_SUCCESS);
        EXPECT(rounds_up() == (rounding == FE_UPWARD));
        fesetround(FE_TONEAREST);
    }

    std::vector<std::vector<float>> values;
    for (const auto &[name, result] : results) {
        ggml_backend_tensor_get(result, values.emplace_back(ggml_nelements(result)).data(), 0, ggml_nbytes(result));
        if (ggml_backend_sched_get_tensor_backend(scheduler.get(), result) != cpu) ours += name + std::string(" ");
    }
    std::vector<char> back(blocks.size());
    ggml_backend_tensor_get(w, back.data(), 0, back.size());
    EXPECT(back == blocks);
    return values;
}

// test-backend-ops' measure and limit for products.
void expect_close(const std::vector<float> &a, const std::vector<float> &b) {
    double error = 0, size = 0;
    for (size_t i = 0; i < a.size(); i++) error += pow(a[i] - b[i], 2), size += pow(b[i], 2);
    EXPECT(error < 5e-4 * size);
}

}  // namespace

int main(int argc, char **argv) {
    EXPECT(argc == 2);
    ggml_backend_reg_t cpu_registration = ggml_backend_reg_by_name("CPU");
    cpu_registration->api_version++;
    EXPECT(ggml_backend_load(argv[1]) == nullptr);
    cpu_registration->api_version--;
    ggml_backend_reg_t registration = ggml_backend_load(argv[1]);
    EXPECT(registration != nullptr);

    const ggml_backend_ptr ours(ggml_backend_init_by_name("QGEMM", nullptr)), cpu(ggml_backend_cpu_init());
    ggml_threadpool_params settings = ggml_threadpool_params_default(threads);
    settings.poll = 0;
    ggml_threadpool *pool = ggml_threadpool_new(&settings);
    ggml_backend_cpu_set_threadpool(cpu.get(), pool);
    ggml_backend_cpu_set_n_threads(cpu.get(), threads);
    reinterpret_cast<ggml_backend_set_n_threads_t>(
        ggml_backend_reg_get_proc_address(registration, "ggml_backend_set_n_threads"))(ours.get(), threads);

    for (ggml_type type : {GGML_TYPE_Q4_0, GGML_TYPE_Q4_1, GGML_TYPE_Q5_0, GGML_TYPE_Q5_1, GGML_TYPE_Q8_0,
                           GGML_TYPE_Q2_K, GGML_TYPE_Q3_K, GGML_TYPE_Q4_K, GGML_TYPE_Q5_K, GGML_TYPE_Q6_K,
                           GGML_TYPE_IQ4_NL, GGML_TYPE_IQ4_XS, GGML_TYPE_MXFP4, GGML_TYPE_BF16,
                           GGML_TYPE_F16, GGML_TYPE_F32, GGML_TYPE_TQ2_0}) {
        for (size_t pieces : {1, 7}) {
            std::string taken;
            const auto expected = run(cpu.get(), cpu.get(), type, 1, taken);
            const auto actual = run(ours.get(), cpu.get(), type, pieces, taken);
            EXPECT(taken == (type == GGML_TYPE_TQ2_0 ? "" : "plain rows columns batches experts "));
            for (size_t i = 0; i < actual.size(); i++) expect_close(actual[i], expected[i]);
            if (type == GGML_TYPE_TQ2_0) continue;
            const auto upward = run(ours.get(), cpu.get(), type, pieces, taken, FE_UPWARD);
            for (size_t i = 0; i < 5; i++) EXPECT(upward[i] == actual[i]);
        }
    }
    // It has started no threads of its own.
    EXPECT(std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}) == threads);
    ggml_backend_cpu_set_threadpool(cpu.get(), nullptr);
    ggml_threadpool_free(pool);
}
