// A Llama's feed-forward layer in two calls, on the program's own OpenMP threads, with a profile.
#include <omp.h>
#include <qgemm.h>

#include <iostream>
#include <memory>
#include <stdexcept>
#include <vector>

namespace {

constexpr size_t tokens = 32, hidden = 512, inner = 2048;

void check(qgemm_status status) {
    if (status != QGEMM_OK) throw std::runtime_error(qgemm_last_error());
}

// Makes a handle, and frees it at the end of its scope.
template <class T, class Make, class... Arguments>
auto owned(void (*free)(T *), Make make, Arguments... arguments) {
    T *handle;
    check(make(arguments..., &handle));
    return std::unique_ptr<T, void (*)(T *)>(handle, free);
}

auto pack(size_t n, size_t k, float value) {
    const std::vector<float> floats(n * k, value);
    const qgemm_input input{floats.data(), n, k, 0, QGEMM_TYPE_F32};
    size_t size;
    check(qgemm_format_size(QGEMM_FORMAT_Q4_0, n, k, &size));
    std::vector<unsigned char> blocks(size);
    check(qgemm_quantize(QGEMM_FORMAT_Q4_0, &input, blocks.data(), size));
    return owned(qgemm_weights_free, qgemm_weights_from_blocks, QGEMM_FORMAT_Q4_0, blocks.data(),
                 size, n, k, nullptr);
}

void run_on_openmp(void *, size_t workers, qgemm_job job, void *job_data) noexcept {
#pragma omp parallel for
    for (size_t worker = 0; worker < workers; worker++) job(job_data, worker);
}

}  // namespace

int main() try {
    qgemm_config config{};
    config.threads = static_cast<size_t>(omp_get_max_threads());
    config.executor = run_on_openmp;
    const auto context = owned(qgemm_context_free, qgemm_context_new, &config);
    const auto gate = pack(inner, hidden, 1.0f / hidden), up = pack(inner, hidden, 1.0f / hidden);
    const auto down = pack(hidden, inner, 1.0f / inner);
    std::vector<float> state(tokens * hidden, 1.0f), between(tokens * inner);

    const auto multiply = [&](const auto &x, const auto &weights, auto &y, qgemm_options options) {
        const qgemm_input input{x.data(), tokens, x.size() / tokens, 0, QGEMM_TYPE_F32};
        const qgemm_output output{y.data(), tokens, y.size() / tokens, 0, QGEMM_TYPE_F32};
        check(qgemm_matmul(context.get(), &input, weights.get(), &output, &options));
    };
    qgemm_options swiglu{}, residual{};
    swiglu.gate = gate.get();
    swiglu.nonlinearity = QGEMM_NONLINEARITY_SILU;
    swiglu.label = "ffn_up";
    residual.flags = QGEMM_FLAG_ADD_TO_Y;
    residual.label = "ffn_down";

    const auto recorder = owned(qgemm_recorder_free, qgemm_recorder_new);
    qgemm_range_push("feed forward");
    multiply(state, up, between, swiglu);
    multiply(between, down, state, residual);
    qgemm_range_pop();

    const auto recording = owned(qgemm_recording_free, qgemm_recorder_take, recorder.get());
    std::cout << "1 + silu(1) = " << state[0] << "\n\n" << qgemm_recording_summary(recording.get());
} catch (const std::exception &error) {
    std::cerr << "qgemm: " << error.what() << '\n';
    return 1;
}
