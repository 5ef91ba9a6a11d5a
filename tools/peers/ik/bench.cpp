// Times ik_llama.cpp as llama-bench times llama.cpp, since its source package has no llama-bench.
// It prints the part of llama-bench's JSON that the comparison reads.

#include <llama.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

static void check(bool condition, const char * what) {
    if (!condition) {
        std::fprintf(stderr, "ik_bench: %s\n", what);
        std::exit(1);
    }
}

// Tokens a second, from an empty cache, in batches of one size.
static double rate(llama_context * context, int count, int batch) {
    static std::minstd_rand random;
    std::vector<llama_token> tokens(count);
    const int vocabulary = llama_n_vocab(llama_get_model(context));
    std::generate(tokens.begin(), tokens.end(), [&] { return random() % vocabulary; });
    llama_kv_cache_clear(context);

    const auto start = std::chrono::steady_clock::now();
    for (int position = 0; position < count; position += batch) {
        const int size = std::min(batch, count - position);
        check(llama_decode(context, llama_batch_get_one(&tokens[position], size, position, 0)) == 0, "decoding failed");
        llama_synchronize(context);
    }
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;

    const float * logits = llama_get_logits_ith(context, -1);
    check(std::all_of(logits, logits + vocabulary, [](float x) { return std::isfinite(x); }), "logits are not finite");
    return count / seconds.count();
}

static void print_test(llama_model * model, int threads, int count, int batch, int repetitions) {
    llama_context_params settings = llama_context_default_params();
    settings.n_ctx = count;
    settings.n_threads = settings.n_threads_batch = threads;
    llama_context * context = llama_init_from_model(model, settings);
    check(context != nullptr, "cannot make a context");

    rate(context, batch, batch);
    std::printf("{\"samples_ts\": [");
    for (int repetition = 0; repetition < repetitions; repetition++) {
        std::printf("%s%f", repetition > 0 ? ", " : "", rate(context, count, batch));
    }
    std::printf("]}");
    llama_free(context);
}

int main(int argc, char ** argv) {
    check(argc == 7, "usage: ik_bench MODEL THREADS PROMPT GENERATED REPETITIONS REPACK");
    const int threads = std::atoi(argv[2]), prompt = std::atoi(argv[3]), generated = std::atoi(argv[4]);
    const int repetitions = std::atoi(argv[5]);
    llama_backend_init();

    llama_model_params settings = llama_model_default_params();
    settings.repack_tensors = std::atoi(argv[6]) != 0;
    // It repacks in place.
    settings.use_mmap = !settings.repack_tensors;
    llama_model * model = llama_model_load_from_file(argv[1], settings);
    check(model != nullptr, "cannot load the model");

    std::printf("[");
    print_test(model, threads, prompt, prompt, repetitions);
    std::printf(", ");
    print_test(model, threads, generated, 1, repetitions);
    std::printf("]\n");
}
