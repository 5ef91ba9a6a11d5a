// What a program does to use extra buffer types, as llama.cpp and whisper.cpp do it.
#pragma once

#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpp.h>
#include <ggml-cpu.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <random>
#include <string>
#include <vector>

inline std::string current_case;

#define EXPECT(condition) \
    ((condition) ? void() : (std::fprintf(stderr, "%s:%d: %s (%s)\n", __FILE__, __LINE__, #condition, current_case.c_str()), std::exit(1)))

using Floats = std::vector<float>;
using Bytes = std::vector<char>;

inline ggml_context_ptr new_context() {
    return ggml_context_ptr(ggml_init({4 << 20, nullptr, true}));
}

inline Floats random_floats(size_t count, unsigned seed = 0) {
    std::minstd_rand random(count + seed);
    Floats values(count);
    for (float & value : values) {
        value = std::uniform_real_distribution<float>(-1, 1)(random);
    }
    return values;
}

inline Bytes random_blocks(const ggml_tensor * tensor, unsigned seed = 0) {
    Bytes blocks(ggml_nbytes(tensor));
    // Searching a codebook would take minutes, so these are random bytes whose weights are about one.
    if (const std::string name = ggml_type_name(tensor->type); name > "iq1" && name < "iq4") {
        std::minstd_rand random(seed + 1);
        float weights[256];
        const size_t size = ggml_type_size(tensor->type);
        for (char * block = blocks.data(); block < blocks.data() + blocks.size(); block += size) {
            do {
                std::generate_n(block, size, [&] { return random() >> 8; });
                ggml_get_type_traits(tensor->type)->to_float(block, weights, 256);
            } while (!(std::abs(weights[0]) > 0.1f && std::abs(weights[0]) < 2));
        }
        return blocks;
    }
    const Floats values = random_floats(ggml_nelements(tensor), seed);
    ggml_quantize_chunk(tensor->type, values.data(), blocks.data(), 0, ggml_nrows(tensor), tensor->ne[0], nullptr);
    return blocks;
}

template <typename T> void set(ggml_tensor * tensor, const std::vector<T> & values) {
    EXPECT(values.size() * sizeof(T) == ggml_nbytes(tensor));
    ggml_backend_tensor_set(tensor, values.data(), 0, ggml_nbytes(tensor));
}

template <typename T> std::vector<T> get(const ggml_tensor * tensor) {
    std::vector<T> values(ggml_nbytes(tensor) / sizeof(T));
    ggml_backend_tensor_get(tensor, values.data(), 0, ggml_nbytes(tensor));
    return values;
}

// test-backend-ops' measure and limit for products.
inline bool is_close(const Floats & actual, const Floats & expected) {
    double error = 0, size = 0;
    for (size_t index = 0; index < actual.size(); index++) {
        error += std::pow(actual[index] - expected[index], 2);
        size += std::pow(expected[index], 2);
    }
    return error < 5e-4 * size;
}

// Null if there is none of that name.
inline ggml_backend_buffer_type_t extra_buffer_type(const std::string & name) {
    ggml_backend_dev_t cpu = ggml_backend_dev_by_name("CPU");
    void * list = ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(cpu), "ggml_backend_dev_get_extra_bufts");
    auto * type = reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(list)(cpu);
    while (*type && ggml_backend_buft_name(*type) != name) {
        type++;
    }
    return *type;
}

// Whether a buffer type wants the first operand of `op`.
inline bool offer(ggml_backend_buffer_type_t type, ggml_tensor * op) {
    const ggml_backend_buffer_ptr empty(op->src[0]->buffer = ggml_backend_buft_alloc_buffer(type, 0));
    const bool is_wanted = ggml_backend_dev_supports_op(ggml_backend_dev_by_name("CPU"), op);
    op->src[0]->buffer = nullptr;
    return is_wanted;
}

inline ggml_backend_buffer_ptr allocate_weights(ggml_context * weights, ggml_backend_buffer_type_t type) {
    ggml_backend_buffer_ptr buffer(ggml_backend_alloc_ctx_tensors_from_buft(weights, type));
    EXPECT(buffer != nullptr);
    ggml_backend_buffer_set_usage(buffer.get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    return buffer;
}

// Computes `result`, with every tensor of `context` that has no memory yet filled at random.
inline Floats compute(ggml_context * context, ggml_tensor * result, int threads, bool is_reference = false) {
    const ggml_backend_ptr cpu(ggml_backend_cpu_init());
    ggml_backend_cpu_set_n_threads(cpu.get(), threads);
    ggml_backend_cpu_set_use_ref(cpu.get(), is_reference);
    ggml_cgraph * graph = ggml_new_graph(context);
    ggml_build_forward_expand(graph, result);
    const ggml_backend_buffer_ptr buffer(ggml_backend_alloc_ctx_tensors(context, cpu.get()));
    unsigned seed = 0;
    for (ggml_tensor * input = ggml_get_first_tensor(context); input; input = ggml_get_next_tensor(context, input)) {
        if (input->op == GGML_OP_NONE && input->type == GGML_TYPE_I32) {
            // Four experts or rows, which differ within a token.
            std::vector<int32_t> ids(ggml_nelements(input));
            for (size_t index = 0; index < ids.size(); index++) {
                ids[index] = (index / input->ne[0] * 5 / 3 + index % input->ne[0]) % 4;
            }
            set(input, ids);
        } else if (input->op == GGML_OP_NONE) {
            set(input, random_blocks(input, ++seed));
        }
    }
    EXPECT(ggml_backend_supports_op(cpu.get(), result));
    EXPECT(ggml_backend_graph_compute(cpu.get(), graph) == GGML_STATUS_SUCCESS);
    return get<float>(result);
}

// A line of /proc/self/status or /proc/meminfo, in bytes.
inline long memory(const std::string & name, const char * path = "/proc/self/status") {
    std::ifstream file(path);
    long kibibytes = -1;
    for (std::string word; file >> word && word != name + ":";) {}
    EXPECT(file >> kibibytes);
    return kibibytes << 10;
}
