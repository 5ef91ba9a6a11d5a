// A device that passes for a GPU. It computes nothing, and at exit prints a digest of what it was given.
// With MOCK_GPU_PINS set, it has a buffer type for pinned host memory, as CUDA does and Metal does not.

#include <ggml-backend-impl.h>

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string>

namespace {

ggml_backend_reg registration;
ggml_backend_device device;
ggml_backend_buffer_type own_memory, pinned_memory;

struct Record {
    size_t products = 0;
    std::string names;
    ~Record() { std::printf("mock GPU: %zu products, digest %zx\n", products, std::hash<std::string>()(names)); }
};

ggml_status compute(ggml_backend_t, ggml_cgraph * graph) {
    static Record record;
    for (int index = 0; index < ggml_graph_n_nodes(graph); index++) {
        const ggml_tensor * node = ggml_graph_node(graph, index);
        record.products += node->op == GGML_OP_MUL_MAT;
        record.names += node->name;
    }
    return GGML_STATUS_SUCCESS;
}

ggml_backend_t new_back_end(ggml_backend_dev_t, const char *) {
    static ggml_guid guid = {1};
    auto * back_end = new ggml_backend{};
    back_end->guid = &guid;
    back_end->iface.get_name = [](ggml_backend_t) { return "MOCK"; };
    back_end->iface.free = [](ggml_backend_t self) { delete self; };
    back_end->iface.graph_compute = compute;
    back_end->device = &device;
    return back_end;
}

ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t bytes) {
    ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), bytes);
    ggml_backend_buffer_clear(buffer, 0);
    buffer->buft = type;
    return buffer;
}

void describe(ggml_backend_dev_t, ggml_backend_dev_props * properties) {
    *properties = {};
    properties->name = properties->description = "MOCK";
    properties->memory_free = properties->memory_total = size_t(1) << 34;
    properties->type = GGML_BACKEND_DEVICE_TYPE_GPU;
}

}  // namespace

ggml_backend_reg_t mock_gpu() {
    pinned_memory = *ggml_backend_cpu_buffer_type();
    pinned_memory.iface.get_name = [](ggml_backend_buffer_type_t) { return "MOCK_Host"; };
    pinned_memory.iface.alloc_buffer = allocate;
    pinned_memory.device = &device;
    own_memory = pinned_memory;
    own_memory.iface.get_name = [](ggml_backend_buffer_type_t) { return "MOCK"; };
    own_memory.iface.is_host = nullptr;

    auto & calls = device.iface;
    calls.get_name = calls.get_description = [](ggml_backend_dev_t) { return "MOCK"; };
    calls.get_memory = [](ggml_backend_dev_t, size_t * free, size_t * total) { *free = *total = size_t(1) << 34; };
    calls.get_type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_GPU; };
    calls.get_props = describe;
    calls.init_backend = new_back_end;
    calls.get_buffer_type = [](ggml_backend_dev_t) { return &own_memory; };
    calls.get_host_buffer_type = [](ggml_backend_dev_t) { return std::getenv("MOCK_GPU_PINS") ? &pinned_memory : nullptr; };
    calls.supports_op = [](ggml_backend_dev_t, const ggml_tensor *) { return true; };
    calls.supports_buft = [](ggml_backend_dev_t, ggml_backend_buffer_type_t type) { return type == &own_memory; };
    calls.offload_op = [](ggml_backend_dev_t, const ggml_tensor * op) { return op->op == GGML_OP_MUL_MAT && op->ne[1] >= 32; };
    device.reg = &registration;

    registration.api_version = GGML_BACKEND_API_VERSION;
    registration.iface.get_name = [](ggml_backend_reg_t) { return "MOCK"; };
    registration.iface.get_device_count = [](ggml_backend_reg_t) { return size_t(1); };
    registration.iface.get_device = [](ggml_backend_reg_t, size_t) { return &device; };
    return &registration;
}

extern "C" ggml_backend_reg_t ggml_backend_init() {
    return mock_gpu();
}
