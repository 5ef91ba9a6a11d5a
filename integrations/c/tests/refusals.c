// Each bad argument gives a status and a message that names it, and writes nothing.
#include "check.h"

enum { M = 2, N = 8, K = 32 };

#define FAILS(status, words, call) EXPECT((call) == (status) && strstr(qgemm_last_error(), (words)))
#define REFUSED(words, call) FAILS(QGEMM_INVALID_ARGUMENT, words, call)

static float x[M * K], w[2 * N * K], y[2 * M * N];
static qgemm_weights *weights;
static qgemm_context *context;

static void no_executor(void *data, size_t workers, qgemm_job job, void *job_data) {
    (void)data, (void)workers, (void)job, (void)job_data;
}

static void contexts(void) {
    qgemm_context *made = context;
    qgemm_plan plan;
    REFUSED("`out` is NULL", qgemm_context_new(NULL, NULL));
    REFUSED("`backend` is 99", qgemm_context_new(&(qgemm_config){.backend = 99}, &made));
    EXPECT(made == NULL);
    REFUSED("`next`", qgemm_context_new(&(qgemm_config){.next = x}, &made));
    REFUSED("`precision` is 4", qgemm_context_new(&(qgemm_config){.precision = 4}, &made));
    REFUSED("`threads` is 0", qgemm_context_new(&(qgemm_config){.executor = no_executor}, &made));
    FAILS(QGEMM_SYSTEM_ERROR, "threads", qgemm_context_new(&(qgemm_config){.threads = SIZE_MAX}, &made));
    REFUSED("`context` is NULL", qgemm_context_plan(NULL, 1, weights, &plan));
    REFUSED("`weights` is NULL", qgemm_context_plan(context, 1, NULL, &plan));
    REFUSED("`out` is NULL", qgemm_context_plan(context, 1, weights, NULL));
}

static void packing(void) {
    qgemm_weights *made, *other = random_weights(2 * N, K, w);
    size_t size;
    const uint32_t q8 = QGEMM_FORMAT_Q8_0;
    FAILS(QGEMM_UNSUPPORTED, "q8_k", qgemm_format_size(15, 1, 256, &size));
    FAILS(QGEMM_UNSUPPORTED, "unknown", qgemm_weights_from_blocks(UINT32_MAX, w, 34, 1, K, NULL, &made));
    REFUSED("too large", qgemm_format_size(q8, SIZE_MAX, K, &size));
    REFUSED("multiple of 32", qgemm_weights_from_blocks(q8, w, 34, 1, 33, NULL, &made));
    REFUSED("`blocks` is NULL", qgemm_weights_from_blocks(q8, NULL, 34, 1, K, NULL, &made));
    REFUSED("length 33", qgemm_weights_from_blocks(q8, w, 33, 1, K, NULL, &made));
    REFUSED("cannot have", qgemm_weights_from_blocks(q8, w, SIZE_MAX, 1, K, NULL, &made));
    REFUSED("`axis` is 2", qgemm_weights_from_blocks(q8, w, 34, 1, K, &(qgemm_shard){2, 0, 1}, &made));
    REFUSED("cuts a block", qgemm_weights_from_blocks(q8, w, 34, 1, K, &(qgemm_shard){QGEMM_AXIS_K, 0, 16}, &made));
    REFUSED("`values` is NULL", qgemm_quantize(q8, NULL, y, 34));
    REFUSED("`blocks` is NULL", qgemm_quantize(q8, IN(x, 1, K), NULL, 34));
    REFUSED("needs 34", qgemm_quantize(q8, IN(x, 1, K), y, 35));
    REFUSED("`count` is 0", qgemm_weights_stack(NULL, 0, &made));
    REFUSED("`parts` is NULL", qgemm_weights_stack((qgemm_weights *[]){weights, NULL}, 2, &made));
    REFUSED("repeats", qgemm_weights_stack((qgemm_weights *[]){weights, weights}, 2, &made));
    REFUSED("shapes", qgemm_weights_stack((qgemm_weights *[]){weights, other}, 2, &made));
    REFUSED("`out` is NULL", qgemm_weights_stack(&other, 1, NULL));
    REFUSED("`weights` is NULL", qgemm_weights_shape(NULL, &(qgemm_shape){0}));
    REFUSED("`row` is 8", qgemm_weights_read_row(weights, N, y, K));
    REFUSED("length 31", qgemm_weights_read_row(weights, 0, y, K - 1));
    REFUSED("`out` is NULL", qgemm_weights_read_row(weights, 0, NULL, K));
    qgemm_weights_free(other);
}

static void checkpoints(void) {
    const qgemm_woq_layer good = {.bits = 8, .n = 1, .k = K, .codes = {w, K, QGEMM_TYPE_U8, 1, {K}},
                                  .scales = {x, 4, QGEMM_TYPE_F32, 1, {1}}};
    qgemm_woq_layer layer;
    qgemm_weights *made;
#define WITH(change) (layer = good, layer.change, qgemm_weights_from_woq(&layer, NULL, &made))
    OK(WITH(layout = QGEMM_LAYOUT_PLAIN));
    qgemm_weights_free(made);
    REFUSED("`layer` is NULL", qgemm_weights_from_woq(NULL, NULL, &made));
    REFUSED("`layout` is 99", WITH(layout = 99));
    REFUSED("`zero_points` is absent", WITH(layout = QGEMM_LAYOUT_AWQ));
    FAILS(QGEMM_UNSUPPORTED, "`bits` is 7", WITH(bits = 7));
    REFUSED("a table needs 4", WITH(table = x));
    REFUSED("`codes` is NULL", WITH(codes.data = NULL));
    REFUSED("`codes.dtype` is 99", WITH(codes.dtype = 99));
    REFUSED("`next`", WITH(next = x));
    REFUSED("rank 5", WITH(codes.rank = 5));
    REFUSED("length 3", WITH(scales.size = 3));
    REFUSED("shape", WITH(n = SIZE_MAX));
}

// A zero point of 0 beside another, and a symmetric layer under the other format's name.
static void doubtful_zero_points(void) {
    const struct { uint32_t layout, word; } cases[] = {
        {QGEMM_LAYOUT_GPTQ_V1, 0x333333f3}, {QGEMM_LAYOUT_GPTQ_V1, 0x88888888}, {QGEMM_LAYOUT_GPTQ_V2, 0x77777777},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const qgemm_woq_layer layer = {
            .layout = cases[i].layout, .bits = 4, .n = 8, .k = 8, .codes = {w, 32, QGEMM_TYPE_I32, 2, {1, 8}},
            .scales = {x, 32, QGEMM_TYPE_F32, 1, {8}}, .zero_points = {&cases[i].word, 4, QGEMM_TYPE_I32, 1, {1}},
        };
        FAILS(QGEMM_AMBIGUOUS, "`qzeros`", qgemm_weights_from_woq(&layer, NULL, &(qgemm_weights *){0}));
    }
}

static void products(void) {
    const qgemm_input *in = IN(x, M, K);
    const qgemm_output *out = OUT(y, M, N);
#define WITH_X(...) qgemm_matmul(context, &(qgemm_input){__VA_ARGS__}, weights, out, NULL)
#define WITH_Y(...) qgemm_matmul(context, in, weights, &(qgemm_output){__VA_ARGS__}, NULL)
#define WITH_OPTIONS(...) qgemm_matmul(context, in, weights, out, &(qgemm_options){__VA_ARGS__})
    REFUSED("`context` is NULL", qgemm_matmul(NULL, in, weights, out, NULL));
    REFUSED("`x` is NULL", qgemm_matmul(context, NULL, weights, out, NULL));
    REFUSED("`weights` is NULL", qgemm_matmul(context, in, NULL, out, NULL));
    REFUSED("`y` is NULL", qgemm_matmul(context, in, weights, NULL, NULL));
    REFUSED("`x` is NULL", WITH_X(NULL, M, K, 0, 0));
    REFUSED("`x` is not aligned", WITH_X((char *)x + 1, M, K, 0, 0));
    REFUSED("`x` has 31 columns", WITH_X(x, M, K - 1, 0, 0));
    REFUSED("`stride` is 1", WITH_X(x, M, K, 1, 0));
    REFUSED("`x` cannot have", WITH_X(x, SIZE_MAX, K, 0, 0));
    REFUSED("`x` cannot have", WITH_X(x, M, K, SIZE_MAX / 4, 0));
    REFUSED("dtype 3", WITH_X(x, M, K, 0, QGEMM_TYPE_U8));
    REFUSED("`y` is NULL", WITH_Y(NULL, M, N, 0, 0));
    REFUSED("`y` has 1 rows", WITH_Y(y, 1, N, 0, 0));
    REFUSED("dtype 77", WITH_Y(y, M, N, 0, 77));
    REFUSED("`y` overlaps `x`", WITH_Y(x + K, M, N, 0, 0));
    REFUSED("`bias` is NULL", WITH_OPTIONS(.bias_len = N));
    REFUSED("`bias` has length 0", WITH_OPTIONS(.bias = x));
    REFUSED("`y` overlaps `bias`", WITH_OPTIONS(.bias = y, .bias_len = N));
    REFUSED("no gate", WITH_OPTIONS(.gate_bias = x, .gate_bias_len = N));
    REFUSED("`nonlinearity` is 4", WITH_OPTIONS(.nonlinearity = 4));
    REFUSED("`next`", WITH_OPTIONS(.next = x));
    REFUSED("`flags` is 0x41", WITH_OPTIONS(.flags = 65));

    const qgemm_target twice[] = {{weights, *out, NULL}, {weights, *OUT(y + M * N - 1, M, N), NULL}};
    REFUSED("`targets` is NULL", qgemm_matmul_many(context, in, NULL, 1));
    REFUSED("`targets` is empty", qgemm_matmul_many(context, in, twice, 0));
    REFUSED("`y` overlaps `y`", qgemm_matmul_many(context, in, twice, 2));

    qgemm_weights *experts;
    OK(qgemm_weights_stack((qgemm_weights *[]){random_weights(N, K, w), random_weights(N, K, w)}, 2, &experts));
#define WITH_ROUTING(...) qgemm_matmul_experts(context, in, experts, &(qgemm_routing){__VA_ARGS__}, out, NULL)
    const uint32_t ids[] = {1, 2};
    REFUSED("a stack of 2", qgemm_matmul(context, in, experts, out, NULL));
    REFUSED("`routing` is NULL", qgemm_matmul_experts(context, in, experts, NULL, out, NULL));
    REFUSED("`ids` is NULL", WITH_ROUTING(NULL, NULL, M, 1));
    REFUSED("expert 2", WITH_ROUTING(ids, NULL, M, 1));
    REFUSED("`y` overlaps `weights`", WITH_ROUTING(ids, y, M, 1));
    qgemm_weights_free(experts);
}

int main(void) {
    EXPECT(strcmp(qgemm_last_error(), "") == 0);
    for (int i = 0; i < 2 * M * N; i++) y[i] = -7;
    weights = random_weights(N, K, w);
    OK(qgemm_context_new(NULL, &context));
    contexts();
    packing();
    checkpoints();
    doubtful_zero_points();
    products();
    REFUSED("`out` is NULL", qgemm_recorder_new(NULL));
    REFUSED("`recorder` is NULL", qgemm_recorder_take(NULL, &(qgemm_recording *){0}));
    REFUSED("`recording` is NULL", qgemm_recording_write_chrome_trace(NULL, "trace.json"));
    EXPECT(strcmp(qgemm_recording_summary(NULL), "") == 0);
    for (int i = 0; i < 2 * M * N; i++) EXPECT(y[i] == -7);

    qgemm_context_free(NULL), qgemm_weights_free(NULL), qgemm_recorder_free(NULL), qgemm_recording_free(NULL);
    qgemm_context_free(context);
    qgemm_weights_free(weights);
    return 0;
}
