// Times ik_llama.cpp, whose source package has no benchmark. Given a type of cache it runs as
// llama-batched-bench does, and generates after its prompt. Otherwise it runs as llama-bench does.
// It prints the part of llama-bench's JSON that the comparison reads.

#include <llama.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>
#include <vector>

static void check(bool condition, const char * what) {
    if (!condition) {
        std::fprintf(stderr, "ik_bench: %s\n", what);
        std::exit(1);
    }
}

// Tokens a second, for so many tokens from `first` on, in batches of one size.
static double rate(llama_context * context, int first, int count, int batch) {
    static std::minstd_rand random;
    std::vector<llama_token> tokens(count);
    const int vocabulary = llama_n_vocab(llama_get_model(context));
    std::generate(tokens.begin(), tokens.end(), [&] { return random() % vocabulary; });
    if (first == 0) {
        llama_kv_cache_clear(context);
    }

    const auto start = std::chrono::steady_clock::now();
    for (int done = 0; done < count; done += batch) {
        const llama_batch some = llama_batch_get_one(&tokens[done], std::min(batch, count - done), first + done, 0);
        check(llama_decode(context, some) == 0, "decoding failed");
        llama_synchronize(context);
    }
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;

    const float * logits = llama_get_logits_ith(context, -1);
    check(std::all_of(logits, logits + vocabulary, [](float x) { return std::isfinite(x); }), "logits are not finite");
    return count / seconds.count();
}

int main(int argc, char ** argv) {
    check(argc == 6 || argc == 7, "usage: ik_bench MODEL THREADS PROMPT GENERATED REPACK [f16|q8_0]");
    const int prompt = std::atoi(argv[3]), generated = std::atoi(argv[4]);
    const std::string cache = argc == 7 ? argv[6] : "";
    llama_backend_init();

    llama_model_params loading = llama_model_default_params();
    loading.repack_tensors = std::atoi(argv[5]) != 0;
    // It repacks in place.
    loading.use_mmap = !loading.repack_tensors;
    llama_model * model = llama_model_load_from_file(argv[1], loading);
    check(model != nullptr, "cannot load the model");

    // Flash attention and its fused operations are on by default.
    llama_context_params running = llama_context_default_params();
    running.n_ctx = prompt + generated;
    running.n_threads = running.n_threads_batch = std::atoi(argv[2]);
    running.type_k = running.type_v = cache == "q8_0" ? GGML_TYPE_Q8_0 : GGML_TYPE_F16;
    llama_context * context = llama_init_from_model(model, running);
    check(context != nullptr, "cannot make a context");

    const auto samples = [&](int first, int count, int batch) {
        const std::string once = std::to_string(rate(context, first, count, batch));
        return cache.empty() ? once + ", " + std::to_string(rate(context, first, count, batch)) : once;
    };
    rate(context, 0, 512, 512);
    const std::string reading = samples(0, prompt, running.n_batch);
    const std::string generating = samples(cache.empty() ? 0 : prompt, generated, 1);
    std::printf("[{\"samples_ts\": [%s]}, {\"samples_ts\": [%s]}]\n", reading.c_str(), generating.c_str());
}
