// The thin part that qgemm.cmake compiles into ggml's CPU back end, against that ggml's own headers.

#include "ggml-backend-impl.h"
#include "ggml-cpu.h"
#include "traits.h"

#include <algorithm>
#include <cstddef>
#include <mutex>
#include <type_traits>
#include <utility>

#if defined(QGEMM_REGISTRY) && defined(_WIN32)
#    include <windows.h>
#    define REGISTRY(name) reinterpret_cast<decltype(&name)>(GetProcAddress(GetModuleHandleA(QGEMM_REGISTRY), #name))
#elif defined(QGEMM_REGISTRY)
#    include <dlfcn.h>
#    define REGISTRY(name) reinterpret_cast<decltype(&name)>(dlsym(dlopen(QGEMM_REGISTRY, RTLD_LAZY | RTLD_NOLOAD), #name))
#else
#    define REGISTRY(name) &name
#endif

// As in src/ggml.rs and src/team.rs.
struct qgemm_description {
    size_t kind, buffer, sizes, strides, op, op_params, sources, view_source, view_offset, data, name;
    size_t buffer_type, buffer_context;
    int mul_mat, mul_mat_id, flash_attention, views[5];
    int most_sources, usage_weights;
    ggml_backend_buffer_type_t our_buffer_type;
    void (*barrier)(ggml_threadpool *);
    size_t (*bytes_of)(const ggml_tensor *);
    const char * (*type_name)(ggml_type);
    ggml_backend_buffer_usage (*usage_of)(ggml_backend_buffer_t);
    bool (*is_host)(ggml_backend_buffer_t);
    bool (*would_run_on_gpu)(ggml_backend_buffer_type_t, const ggml_tensor *);
};

struct qgemm_thread {
    int index, count;
    size_t unused_scratch[2];
    ggml_threadpool * pool;
};

static_assert(sizeof(ggml_tensor::ne) == 32 && sizeof(ggml_tensor::nb) == 32 && sizeof(ggml_tensor::op_params) >= 64);
static_assert(sizeof(ggml_type) == 4 && sizeof(ggml_op) == 4 && std::is_array_v<decltype(ggml_tensor::name)>);

// In src/extension.rs and src/buffer.rs.
extern "C" {
void * qgemm_ggml_new(const qgemm_description *);
bool qgemm_ggml_supports(void * extension, const ggml_tensor * op);
bool qgemm_ggml_claims(void * extension, const ggml_tensor * op);
bool qgemm_ggml_compute(void * extension, ggml_tensor * op, const qgemm_thread *, bool wants_reference);
void * qgemm_ggml_allocate(void * extension, size_t bytes);
void qgemm_ggml_free(void * buffer);
void * qgemm_ggml_base(void * buffer);
void qgemm_ggml_clear(void * buffer, uint8_t value);
void qgemm_ggml_fill(void * buffer, ggml_tensor *, uint8_t value, size_t offset, size_t size);
void qgemm_ggml_set(void * buffer, ggml_tensor *, const void * data, size_t offset, size_t size);
void qgemm_ggml_get(void * buffer, const ggml_tensor *, void * out, size_t offset, size_t size);
GGML_BACKEND_API void qgemm_cpu_init();
}

namespace {

void * extension;

// Older versions have no such mode.
template <typename Params> auto wants_reference(const Params * params) -> decltype(bool(params->use_ref)) {
    return params->use_ref;
}

[[maybe_unused]] bool wants_reference(...) {
    return false;
}

struct traits : ggml::cpu::extra_buffer_type, ggml::cpu::tensor_traits {
    bool supports_op(ggml_backend_dev_t, const ggml_tensor * op) override { return qgemm_ggml_supports(extension, op); }

    ggml::cpu::tensor_traits * get_tensor_traits(const ggml_tensor * op) override {
        return qgemm_ggml_claims(extension, op) ? this : nullptr;
    }

    // Leaves ggml's own size in place, so that it can still compute what we turn out to decline.
    bool work_size(int, const ggml_tensor *, size_t &) override { return false; }

    bool compute_forward(ggml_compute_params * params, ggml_tensor * op) override {
        const qgemm_thread thread = {params->ith, params->nth, {}, params->threadpool};
        return qgemm_ggml_compute(extension, op, &thread, wants_reference(params));
    }
};

// Turns one of our calls into one that takes ggml's buffer.
template <auto call, typename... Rest> auto with_context(ggml_backend_buffer_t buffer, Rest... rest) {
    return call(buffer->context, rest...);
}

ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t bytes) {
    ggml_backend_buffer_i calls = {};
    calls.free_buffer = with_context<qgemm_ggml_free>;
    calls.get_base = with_context<qgemm_ggml_base>;
    calls.clear = with_context<qgemm_ggml_clear>;
    calls.memset_tensor = with_context<qgemm_ggml_fill>;
    calls.set_tensor = with_context<qgemm_ggml_set>;
    calls.get_tensor = with_context<qgemm_ggml_get>;
    void * context = qgemm_ggml_allocate(extension, bytes);
    return context ? ggml_backend_buffer_init(type, calls, context, bytes) : nullptr;
}

// src/preload/gpu.rs gives the reason.
bool would_run_on_gpu(ggml_backend_buffer_type_t ours, const ggml_tensor * op) {
    static const auto device_count = REGISTRY(ggml_backend_dev_count);
    static const auto device = REGISTRY(ggml_backend_dev_get);
    bool is_offloaded = false;
    for (size_t index = 0; device_count && index < device_count(); index++) {
        is_offloaded |= ggml_backend_dev_offload_op(device(index), op) && ggml_backend_dev_supports_op(device(index), op);
    }
    const auto takes_them = [&](ggml_backend_buffer_type_t other) {
        if (!other || other == ours) {
            return false;
        }
        ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer(other, 0);
        std::swap(buffer, op->src[0]->buffer);
        const bool does = ggml_backend_dev_supports_op(other->device, op);
        std::swap(buffer, op->src[0]->buffer);
        ggml_backend_buffer_free(buffer);
        return does;
    };
    const auto & all = ggml_backend_cpu_get_extra_buffer_types();
    return is_offloaded && std::none_of(all.begin(), all.end(), takes_them);
}

void join() {
    // Another thread may still be computing at exit.
    traits * methods = new traits;
    static ggml_backend_buffer_type type = {};
    type.iface.get_name = [](ggml_backend_buffer_type_t) { return "QGEMM"; };
    type.iface.alloc_buffer = allocate;
    type.iface.get_alignment = ggml_backend_cpu_buffer_type()->iface.get_alignment;
    type.device = ggml_backend_reg_dev_get(ggml_backend_cpu_reg(), 0);
    type.context = static_cast<ggml::cpu::extra_buffer_type *>(methods);

    const qgemm_description description = {
        offsetof(ggml_tensor, type), offsetof(ggml_tensor, buffer), offsetof(ggml_tensor, ne), offsetof(ggml_tensor, nb),
        offsetof(ggml_tensor, op), offsetof(ggml_tensor, op_params), offsetof(ggml_tensor, src),
        offsetof(ggml_tensor, view_src), offsetof(ggml_tensor, view_offs), offsetof(ggml_tensor, data),
        offsetof(ggml_tensor, name), offsetof(ggml_backend_buffer, buft), offsetof(ggml_backend_buffer, context),
        GGML_OP_MUL_MAT, GGML_OP_MUL_MAT_ID, GGML_OP_FLASH_ATTN_EXT,
        {GGML_OP_NONE, GGML_OP_RESHAPE, GGML_OP_VIEW, GGML_OP_PERMUTE, GGML_OP_TRANSPOSE},
        GGML_MAX_SRC, GGML_BACKEND_BUFFER_USAGE_WEIGHTS, &type,
        ggml_barrier, ggml_nbytes, ggml_type_name, ggml_backend_buffer_get_usage, ggml_backend_buffer_is_host,
        would_run_on_gpu,
    };
    extension = qgemm_ggml_new(&description);
    auto & all = ggml_backend_cpu_get_extra_buffer_types();
    all.insert(all.begin(), &type);
}

}  // namespace

// The back end calls this in place of ggml_cpu_init, and joining makes it do so again.
void qgemm_cpu_init() {
    ggml_cpu_init();
    static std::recursive_mutex mutex;
    static bool has_begun = false;
    const std::lock_guard lock(mutex);
    if (!std::exchange(has_begun, true)) {
        join();
    }
}

// A program may plan a graph before it starts the back end. Making ggml's list would then start that,
// and joining would ask for the list while it is being made. So traits.cpp calls this in its place.
std::vector<ggml_backend_buffer_type_t> & qgemm_extra_buffer_types() {
    static auto & all = (qgemm_cpu_init(), ggml_backend_cpu_get_extra_buffer_types());
    return all;
}
