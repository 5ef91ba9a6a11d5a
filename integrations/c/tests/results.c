// Every function gives what plain loops give. All values are small integers, and each block of X
// holds too many of 127 for them to be outliers, so nothing is rounded.
#include "check.h"

enum { M = 9, N = 400, K = 256, EXPERTS = 3, SLOTS = 2 };

static float x[M * K], w[EXPERTS][N * K], y[M * SLOTS * N], bias[EXPERTS * N];
static qgemm_weights *weights[EXPERTS];
static qgemm_context *context;

static float dot(int row, int matrix, int column) {
    float sum = 0;
    for (int i = 0; i < K; i++) sum += x[row * K + i] * w[matrix][column * K + i];
    return sum;
}

static void expect_plain_product(const qgemm_context *on) {
    memset(y, 0xff, sizeof y);
    OK(qgemm_matmul(on, IN(x, M, K), weights[0], OUT(y, M, N), NULL));
    for (int i = 0; i < M * N; i++) EXPECT(y[i] == dot(i / N, 0, i % N));
}

// Runs only the last job, and leaves the rest to the caller.
static void lazy_executor(void *calls, size_t workers, qgemm_job job, void *job_data) {
    EXPECT(workers >= 2 && workers <= 3);
    ++*(int *)calls;
    job(job_data, workers - 1);
}

static void contexts(void) {
    int calls = 0;
    const qgemm_config configs[] = {
        {.backend = QGEMM_BACKEND_SCALAR, .threads = 1},
        {.precision = QGEMM_PRECISION_F32, .threads = 1},
        // How many workers a product is worth depends on its kernel.
        {.backend = QGEMM_BACKEND_SCALAR, .threads = 2},
        {.backend = QGEMM_BACKEND_SCALAR, .threads = 3, .executor = lazy_executor, .executor_data = &calls},
    };
    for (size_t i = 0; i < sizeof configs / sizeof *configs; i++) {
        qgemm_context *own;
        qgemm_plan plan;
        OK(qgemm_context_new(&configs[i], &own));
        expect_plain_product(own);
        OK(qgemm_context_plan(own, M, weights[0], &plan));
        EXPECT(plan.threads == configs[i].threads && plan.precision == configs[i].precision);
        EXPECT(i == 1 || (plan.backend == QGEMM_BACKEND_SCALAR && strstr(plan.kernel, "scalar")));
        qgemm_context_free(own);
    }
    EXPECT(calls > 0);
}

static void types_and_strides(void) {
    // Two rows of 127 in f16 and then in bf16, with a NaN after each.
    uint16_t halves[2 * (K + 1)];
    for (uint32_t dtype = QGEMM_TYPE_F16; dtype <= QGEMM_TYPE_BF16; dtype++) {
        for (int i = 0; i < 2 * (K + 1); i++) {
            halves[i] = i % (K + 1) == K ? 0xffff : dtype == QGEMM_TYPE_F16 ? 0x57f0 : 0x42fe;
        }
        y[N] = -7;
        OK(qgemm_matmul(context, &(qgemm_input){halves, 2, K, K + 1, dtype}, weights[0],
                        &(qgemm_output){y, 2, N, N + 1, QGEMM_TYPE_F32}, NULL));
        float sum = 0;
        for (int i = 0; i < K; i++) sum += 127 * w[0][i];
        EXPECT(y[0] == sum && y[N] == -7 && y[N + 1] == sum);
    }
    static const float zeros[K];
    uint16_t out[N];
    const qgemm_options options = {.bias = x, .bias_len = N};
    OK(qgemm_matmul(context, IN(zeros, 1, K), weights[0], &(qgemm_output){out, 1, N, 0, QGEMM_TYPE_F16}, &options));
    EXPECT(out[0] == 0x57f0);
    OK(qgemm_matmul(context, IN(zeros, 1, K), weights[0], &(qgemm_output){out, 1, N, 0, QGEMM_TYPE_BF16}, &options));
    EXPECT(out[0] == 0x42fe);
    OK(qgemm_matmul(context, IN(NULL, 0, K), weights[0], OUT(NULL, 0, N), NULL));
}

static void endings(void) {
    const qgemm_options gated = {.bias = bias, .bias_len = N, .gate = weights[1], .gate_bias = bias + N,
                                 .gate_bias_len = N, .flags = QGEMM_FLAG_ADD_TO_Y};
    const qgemm_target targets[] = {{weights[0], *OUT(y, 1, N), &gated}, {weights[2], *OUT(y + N, 1, N), NULL}};
    for (int i = 0; i < N; i++) y[i] = 5;
    OK(qgemm_matmul_many(context, IN(x, 1, K), targets, 2));
    for (int i = 0; i < N; i++) {
        EXPECT(y[i] == 5 + (dot(0, 0, i) + bias[i]) * (dot(0, 1, i) + bias[N + i]));
        EXPECT(y[N + i] == dot(0, 2, i));
    }
    static const float zeros[K], at_minus_two[] = {-2, -0.238406f, -0.045500f, -0.045402f};
    float minus_two[N];
    for (int i = 0; i < N; i++) minus_two[i] = -2;
    for (uint32_t function = QGEMM_NONLINEARITY_NONE; function <= QGEMM_NONLINEARITY_GELU_TANH; function++) {
        const qgemm_options options = {.bias = minus_two, .bias_len = N, .nonlinearity = function};
        OK(qgemm_matmul(context, IN(zeros, 1, K), weights[0], OUT(y, 1, N), &options));
        EXPECT(fabsf(y[0] - at_minus_two[function]) < 2e-6f);
    }
}

static void formats_and_shards(void) {
    size_t size;
    qgemm_weights *part;
    qgemm_shape shape;
    float row[32];
    OK(qgemm_format_size(QGEMM_FORMAT_F16, N, K, &size));
    EXPECT(size == 2 * N * K);
    char *blocks = malloc(size + 1);
    OK(qgemm_quantize(QGEMM_FORMAT_F16, IN(w[0], N, K), blocks + 1, size));
    OK(qgemm_weights_from_blocks(QGEMM_FORMAT_F16, blocks + 1, size, N, K, &(qgemm_shard){QGEMM_AXIS_K, 64, 96}, &part));
    free(blocks);
    OK(qgemm_weights_shape(part, &shape));
    EXPECT(shape.n == N && shape.k == 32 && shape.count == 1 && shape.bytes == 2 * N * 32);
    OK(qgemm_weights_read_row(part, 3, row, 32));
    EXPECT(memcmp(row, w[0] + 3 * K + 64, sizeof row) == 0);
    qgemm_weights_free(part);
}

// Every code is 11, every stored zero point 3 and every scale 2, wherever a layout puts them.
static void checkpoints(void) {
    unsigned char codes[8 * 64 / 2], zeros[8 * 2 / 2];
    float scales[8 * 2], table[16] = {[11] = 0.25f}, row[64];
    int32_t groups[64];
    memset(codes, 0xbb, sizeof codes);
    memset(zeros, 0x33, sizeof zeros);
    for (int i = 0; i < 16; i++) scales[i] = 2;
    for (int i = 0; i < 64; i++) groups[i] = i % 2;
    const qgemm_tensor packed_zeros = {zeros, 8, QGEMM_TYPE_I32, 2, {2, 1}}, absent = {0};
    const struct { uint32_t layout, dtype; size_t rows, cols; qgemm_tensor zeros; const float *table; float weight; } cases[] = {
        {QGEMM_LAYOUT_PLAIN, QGEMM_TYPE_U8, 8, 32, absent, NULL, 6},
        {QGEMM_LAYOUT_PLAIN, QGEMM_TYPE_U8, 8, 32, absent, table, 0.5f},
        {QGEMM_LAYOUT_GPTQ_V1, QGEMM_TYPE_I32, 8, 8, packed_zeros, NULL, 14},
        {QGEMM_LAYOUT_GPTQ_V2, QGEMM_TYPE_I32, 8, 8, packed_zeros, NULL, 16},
        {QGEMM_LAYOUT_AWQ, QGEMM_TYPE_I32, 64, 1, packed_zeros, NULL, 16},
        {QGEMM_LAYOUT_COMPRESSED_TENSORS, QGEMM_TYPE_I32, 8, 8, packed_zeros, NULL, 16},
        {QGEMM_LAYOUT_MATMUL_NBITS, QGEMM_TYPE_U8, 256, 1, {zeros, 8, QGEMM_TYPE_U8, 1, {8}}, NULL, 16},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        qgemm_woq_layer layer = {
            .layout = cases[i].layout, .bits = 4, .group_size = 32, .n = 8, .k = 64,
            .codes = {codes, sizeof codes, cases[i].dtype, 2, {cases[i].rows, cases[i].cols}},
            .scales = {scales, sizeof scales, QGEMM_TYPE_F32, 1, {16}},
            .zero_points = cases[i].zeros, .table = cases[i].table,
            .g_idx = {groups, sizeof groups, QGEMM_TYPE_I32, 1, {64}},
        };
        qgemm_weights *packed;
        OK(qgemm_weights_from_woq(&layer, &(qgemm_shard){QGEMM_AXIS_N, 5, 6}, &packed));
        OK(qgemm_weights_read_row(packed, 0, row, 64));
        EXPECT(row[0] == cases[i].weight && row[63] == cases[i].weight);
        qgemm_weights_free(packed);
        groups[0] = 2;
        EXPECT(qgemm_weights_from_woq(&layer, NULL, &packed) == QGEMM_INVALID_ARGUMENT);
        groups[0] = 0;
    }
}

// Row 0 has a zero point of 0, and the field after it holds 3. Every code is 11 and every scale 2.
static void chosen_zero_points(void) {
    uint32_t codes[8 * 16], zeros[8] = {0x3333333f};
    float scales[8 * 8], row[128];
    memset(codes, 0xbb, sizeof codes);
    for (int i = 0; i < 64; i++) scales[i] = 2;
    const struct { uint32_t layout; size_t row; float weight; } cases[] = {
        {QGEMM_LAYOUT_GPTQ_PLAIN, 1, 16}, {QGEMM_LAYOUT_GPTQ_WRAP, 1, 14}, {QGEMM_LAYOUT_GPTQ_BORROW, 1, 12},
        {QGEMM_LAYOUT_AWQ_GEMV, 0, -8},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const int is_gemv = cases[i].layout == QGEMM_LAYOUT_AWQ_GEMV;
        const size_t words = is_gemv ? 8 : 1;
        const qgemm_woq_layer layer = {
            .layout = cases[i].layout, .bits = 4, .group_size = 128, .n = 8, .k = 128,
            .codes = {codes, sizeof codes, QGEMM_TYPE_I32, 2, {is_gemv ? 8 : 16, is_gemv ? 16 : 8}},
            .scales = {scales, 32 * words, QGEMM_TYPE_F32, 1, {8 * words}},
            .zero_points = {zeros, 4 * words, QGEMM_TYPE_I32, 1, {words}},
        };
        qgemm_weights *packed;
        OK(qgemm_weights_from_woq(&layer, NULL, &packed));
        OK(qgemm_weights_read_row(packed, cases[i].row, row, 128));
        EXPECT(row[0] == cases[i].weight && row[127] == cases[i].weight);
        qgemm_weights_free(packed);
    }
}

static void profile(const char *path) {
    qgemm_recorder *recorder;
    qgemm_recording *recording;
    OK(qgemm_recorder_new(&recorder));
    qgemm_range_pop();
    qgemm_range_push("a \"layer\" \xff");
    qgemm_mark(NULL);
    qgemm_mark("a mark");
    OK(qgemm_matmul(context, IN(x, M, K), weights[0], OUT(y, M, N), &(qgemm_options){.label = "attn_q"}));
    qgemm_range_pop();
    OK(qgemm_recorder_take(recorder, &recording));
    qgemm_recorder_free(recorder);
    EXPECT(strstr(qgemm_recording_summary(recording), "attn_q q8_0"));
    OK(qgemm_recording_write_chrome_trace(recording, path));
    EXPECT(qgemm_recording_write_chrome_trace(recording, "") == QGEMM_SYSTEM_ERROR);
    EXPECT(qgemm_recording_write_chrome_trace(recording, NULL) == QGEMM_INVALID_ARGUMENT);
    qgemm_recording_free(recording);
}

// It uses the weights up.
// Experts 0 and 1 are a borrowed stack, the next is absent, and the last is packed on the context's threads.
static void experts_that_lie_apart(void) {
    static unsigned char blocks[2][N * K / 32 * 34];
    for (int i = 0; i < 2; i++) OK(qgemm_weights_read_blocks(weights[i], blocks[i], sizeof blocks[i]));
    qgemm_weights *borrowed, *packed;
    qgemm_blocks tensor = {QGEMM_FORMAT_Q8_0, blocks, sizeof blocks, 2, N, K};
    OK(qgemm_borrow_blocks(&tensor, &borrowed));
    EXPECT(qgemm_pack_blocks(context, &tensor, &(qgemm_shard){QGEMM_AXIS_N, 0, 1}, &packed) == QGEMM_INVALID_ARGUMENT);
    OK(qgemm_pack_blocks(context, &tensor, NULL, &packed));
    const qgemm_mixture apart = {.count = 3, .experts = (const qgemm_weights *[]){borrowed, NULL, packed}};
    const qgemm_routing routing = {(uint32_t[]){1, 2, 3}, NULL, 1, 3};
    OK(qgemm_matmul_mixture(context, IN(x, 1, K), &apart, &routing, OUT(y, 3, N), NULL));
    for (int i = 0; i < N; i++) EXPECT(y[i] == dot(0, 1, i) && y[N + i] == 0 && y[2 * N + i] == dot(0, 0, i));
    const qgemm_options gated = {.gate = packed};
    EXPECT(qgemm_matmul_mixture(context, IN(x, 1, K), &apart, &routing, OUT(y, 3, N), &gated) == QGEMM_INVALID_ARGUMENT);
    qgemm_weights_free(borrowed);
    qgemm_weights_free(packed);
    tensor.count = 3;
    EXPECT(qgemm_borrow_blocks(&tensor, &borrowed) == QGEMM_INVALID_ARGUMENT);
}

static void mixture(void) {
    uint32_t ids[M * SLOTS];
    float shares[M * SLOTS];
    for (int i = 0; i < M * SLOTS; i++) ids[i] = (uint32_t)below(EXPERTS), shares[i] = (float)below(4);
    qgemm_weights *experts;
    OK(qgemm_weights_stack(weights, EXPERTS, &experts));
    const qgemm_options options = {.bias = bias, .bias_len = EXPERTS * N};
    OK(qgemm_matmul_experts(context, IN(x, M, K), experts, &(qgemm_routing){ids, NULL, M, SLOTS},
                            OUT(y, M * SLOTS, N), &options));
    for (int i = 0; i < M * SLOTS * N; i++) {
        EXPECT(y[i] == dot(i / N / SLOTS, (int)ids[i / N], i % N) + bias[ids[i / N] * N + i % N]);
    }
    OK(qgemm_matmul_experts(context, IN(x, M, K), experts, &(qgemm_routing){ids, shares, M, SLOTS}, OUT(y, M, N), NULL));
    for (int i = 0; i < M * N; i++) {
        float sum = 0;
        for (int slot = i / N * SLOTS; slot < (i / N + 1) * SLOTS; slot++) sum += shares[slot] * dot(i / N, (int)ids[slot], i % N);
        EXPECT(y[i] == sum);
    }
    qgemm_weights_free(experts);
}

static void static_quantization(void) {
    static unsigned char codes[M * K];
    for (int i = 0; i < M * K; i++) codes[i] = (unsigned char)(x[i] + 100);
    const qgemm_calibration calibration = {0.5f, 100, QGEMM_TYPE_U8}, signed_codes = {1, -3, QGEMM_TYPE_I8};
    const qgemm_target target = {weights[0], *OUT(y, M, N), NULL};
    OK(qgemm_matmul_calibrated(context, &(qgemm_input){codes, M, K, 0, QGEMM_TYPE_U8}, &calibration, &target, 1));
    for (int i = 0; i < M * N; i++) EXPECT(y[i] == dot(i / N, 0, i % N) / 2);
    const qgemm_routing routing = {(uint32_t[M]){0}, NULL, M, 1};
    OK(qgemm_matmul_experts_calibrated(context, IN(x, M, K), &signed_codes, weights[0], &routing, OUT(y, M, N), NULL));
    for (int i = 0; i < M * N; i++) EXPECT(y[i] == dot(i / N, 0, i % N));
    EXPECT(qgemm_matmul_calibrated(context, IN(x, M, K), &(qgemm_calibration){1, 128, QGEMM_TYPE_I8}, &target, 1) != QGEMM_OK);
}

// Int8 loses the small value beside the large one.
static void precision_of_one_call(void) {
    const float row[K] = {1024, 1};
    OK(qgemm_matmul(context, IN(row, 1, K), weights[0], OUT(y, 1, N), &(qgemm_options){.flags = QGEMM_FLAG_F32}));
    for (int i = 0; i < N; i++) EXPECT(y[i] == 1024 * w[0][i * K] + w[0][i * K + 1]);
}

static void reading_back(void) {
    static unsigned char blocks[N * K / 32 * 34];
    static float values[N * K];
    OK(qgemm_weights_read_blocks(weights[0], blocks, sizeof blocks));
    OK(qgemm_dequantize(QGEMM_FORMAT_Q8_0, blocks, sizeof blocks, OUT(values, N, K)));
    for (int i = 0; i < N * K; i++) EXPECT(values[i] == w[0][i]);
}

static void bitsandbytes(void) {
    unsigned char codes[32], scale_code = 7;
    float table[16], nested_table[256] = {[7] = 0.5f}, nested_scale = 4, row[64];
    for (int i = 0; i < 32; i++) codes[i] = (unsigned char)(i * 37);
    for (int i = 0; i < 16; i++) table[i] = (float)(i * i) / 256;
    const qgemm_bitsandbytes_layer layer = {
        1, 64, 64, {codes, 32, QGEMM_TYPE_U8, 2, {32, 1}}, {&scale_code, 1, QGEMM_TYPE_U8, 1, {1}},
        {table, sizeof table, QGEMM_TYPE_F32, 1, {16}}, {&nested_scale, 4, QGEMM_TYPE_F32, 1, {1}},
        {nested_table, sizeof nested_table, QGEMM_TYPE_F32, 1, {256}}, 256, 1,
    };
    qgemm_weights *packed;
    OK(qgemm_pack_bitsandbytes(context, &layer, NULL, &packed));
    OK(qgemm_weights_read_row(packed, 0, row, 64));
    for (int i = 0; i < 64; i++) EXPECT(row[i] == 3 * table[i % 2 ? codes[i / 2] & 15 : codes[i / 2] >> 4]);
    qgemm_weights_free(packed);
}

// One row each, whose first two weights are known.
static void minifloats_and_mlx_read_back(void) {
    static const uint8_t fp8[32] = {0x38, 0xc4}, fp4[16] = {0xd2}, four[2] = {0x48, 0x48}, power[1] = {129};
    static const float scale = 4, bias = 1;
#define TENSOR(data_, dtype_, count_) {(data_), sizeof(data_), (dtype_), 2, {1, (count_)}}
    const qgemm_tensor one_float = {&scale, sizeof scale, QGEMM_TYPE_F32, 1, {1}};
    qgemm_minifloat_layer layers[] = {
        {QGEMM_MINIFLOAT_FP8, TENSOR(fp8, QGEMM_TYPE_F8_E4M3, 32), one_float, {128, 128}, 0},
        {QGEMM_MINIFLOAT_NVFP4, TENSOR(fp4, QGEMM_TYPE_U8, 16), TENSOR(four, QGEMM_TYPE_F8_E4M3, 2), {0, 0}, 1},
        {QGEMM_MINIFLOAT_MXFP4, TENSOR(fp4, QGEMM_TYPE_U8, 16), TENSOR(power, QGEMM_TYPE_F8_E8M0, 1), {0, 0}, 0},
    };
    qgemm_weights *packed;
    float row[32];
    for (int i = 0; i < 3; i++) {
        OK(qgemm_pack_minifloats(context, &layers[i], NULL, &packed));
        OK(qgemm_weights_read_row(packed, 0, row, 32));
        EXPECT(row[0] == 4 && row[1] == -12);
        qgemm_weights_free(packed);
    }
    layers[1].factor = 0;
    EXPECT(qgemm_pack_minifloats(context, &layers[1], NULL, &packed) == QGEMM_INVALID_ARGUMENT);

    const qgemm_woq_layer mlx = {
        .layout = QGEMM_LAYOUT_MLX, .bits = 4, .n = 1, .k = 32, .codes = TENSOR(fp4, QGEMM_TYPE_I32, 4),
        .scales = one_float, .zero_points = {&bias, sizeof bias, QGEMM_TYPE_F32, 1, {1}},
    };
    OK(qgemm_pack_woq(context, &mlx, NULL, &packed));
    OK(qgemm_weights_read_row(packed, 0, row, 32));
    EXPECT(row[0] == 2 * 4 + 1 && row[1] == 13 * 4 + 1);
    qgemm_weights_free(packed);
}

int main(int argc, char **argv) {
    EXPECT(argc == 2);
    for (int i = 0; i < M * K; i++) x[i] = i % 16 ? (float)(below(11) - 5) : 127;
    for (int i = 0; i < EXPERTS * N; i++) bias[i] = (float)below(9);
    for (int i = 0; i < EXPERTS; i++) weights[i] = random_weights(N, K, w[i]);
    OK(qgemm_context_new(NULL, &context));
    expect_plain_product(context);
    contexts();
    types_and_strides();
    endings();
    static_quantization();
    precision_of_one_call();
    reading_back();
    bitsandbytes();
    minifloats_and_mlx_read_back();
    formats_and_shards();
    checkpoints();
    chosen_zero_points();
    profile(argv[1]);
    experts_that_lie_apart();
    mixture();
    qgemm_context_free(context);
    return 0;
}
