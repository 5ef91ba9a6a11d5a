// Attention and its parts give what plain loops give.
#include "check.h"

enum { M = 3, KEYS = 70, HEADS = 4, SHARED = 2, SIZE = 32, GROUP = HEADS / SHARED };

// K and V are the two halves of each of the cache's rows.
static float q[M][HEADS][SIZE], cache[KEYS][SHARED][2 * SIZE], mask[M][KEYS], y[M][HEADS][SIZE], scores[M][HEADS][KEYS];
static const float slopes[HEADS] = {1, 0.5f, 2, 1}, sinks[HEADS] = {0, 1, 2, 3};
static const qgemm_heads queries = {q, sizeof q, QGEMM_FORMAT_F32, {1, M, HEADS, SIZE}, {0}};
static const qgemm_heads keys = {cache, sizeof cache, QGEMM_FORMAT_F32, {1, KEYS, SHARED, SIZE}, {0, sizeof *cache, sizeof **cache}};
static qgemm_heads values;
static qgemm_context *context;

static float dot(int token, int head, int key) {
    float sum = 0;
    for (int i = 0; i < SIZE; i++) sum += q[token][head][i] * cache[key][head / GROUP][i];
    return sum;
}

static void attention(void) {
    const size_t length = 68, window = 40;
    const qgemm_heads biases = {mask, sizeof mask, QGEMM_FORMAT_F32, {1, M, 1, KEYS}, {0}};
    const qgemm_attention_options options = {0.1f, 3, QGEMM_FLAG_F32, window, &length, &biases, slopes, sinks, "layer", NULL};
    OK(qgemm_attention(context, &queries, &keys, &values, OUT(y, M, HEADS * SIZE), &options));
    for (int row = 0; row < M * HEADS; row++) {
        const int token = row / HEADS, head = row % HEADS, end = (int)length - M + 1 + token;
        double total = exp(sinks[head]), sums[SIZE] = {0};
        for (int key = end - (int)window; key < end; key++) {
            const double weight = exp(3 * tanh(0.1 * dot(token, head, key) / 3) + slopes[head] * mask[token][key]);
            total += weight;
            for (int i = 0; i < SIZE; i++) sums[i] += weight * cache[key][head / GROUP][SIZE + i];
        }
        for (int i = 0; i < SIZE; i++) EXPECT(fabs(y[token][head][i] - sums[i] / total) < 1e-5);
    }

    // With as many keys as queries, the first causal query sees one.
    qgemm_heads few_keys = keys, few_values = values;
    few_keys.shape[1] = few_values.shape[1] = M;
    OK(qgemm_attention(context, &queries, &few_keys, &few_values, OUT(y, M, HEADS * SIZE), &(qgemm_attention_options){.flags = QGEMM_FLAG_CAUSAL}));
    for (int i = 0; i < SIZE; i++) EXPECT(y[0][HEADS - 1][i] == cache[0][SHARED - 1][SIZE + i]);

    EXPECT(qgemm_attention(context, &queries, &keys, &few_values, OUT(y, M, HEADS * SIZE), NULL) != QGEMM_OK);
    EXPECT(qgemm_attention(context, &queries, &keys, &values, OUT(q, M, HEADS * SIZE), NULL) != QGEMM_OK);
    EXPECT(strstr(qgemm_last_error(), "overlaps `q`"));
    const qgemm_attention_options two_precisions = {.flags = QGEMM_FLAG_F32 | QGEMM_FLAG_BF16};
    EXPECT(qgemm_attention(context, &queries, &keys, &values, OUT(y, M, HEADS * SIZE), &two_precisions) != QGEMM_OK);
}

static void products(void) {
    const qgemm_heads weights = {scores, sizeof scores, QGEMM_FORMAT_F32, {1, M, HEADS, KEYS}, {0}};
    OK(qgemm_matmul_heads_transposed(context, &queries, &keys, 2, OUT(scores, M, HEADS * KEYS)));
    OK(qgemm_matmul_heads(context, &weights, &values, -1, OUT(y, M, HEADS * SIZE)));
    for (int row = 0; row < M * HEADS; row++) {
        const int token = row / HEADS, head = row % HEADS;
        float sum = 0;
        for (int key = 0; key < KEYS; key++) {
            EXPECT(scores[token][head][key] == 2 * dot(token, head, key));
            sum -= scores[token][head][key] * cache[key][head / GROUP][SIZE + 5];
        }
        EXPECT(y[token][head][5] == sum);
    }
}

static void writing(void) {
    unsigned char written[M * HEADS * 34], expected[sizeof written];
    OK(qgemm_write_cache(context, IN(q, M * HEADS, SIZE), QGEMM_FORMAT_Q8_0, written, sizeof written));
    OK(qgemm_quantize(QGEMM_FORMAT_Q8_0, IN(q, M * HEADS, SIZE), expected, sizeof expected));
    EXPECT(memcmp(written, expected, sizeof written) == 0);
    EXPECT(qgemm_write_cache(context, IN(q, M * HEADS, SIZE), QGEMM_FORMAT_Q8_0, q, sizeof written) != QGEMM_OK);
}

int main(void) {
    for (int i = 0; i < M * HEADS * SIZE; i++) q[i / SIZE / HEADS][i / SIZE % HEADS][i % SIZE] = (float)(below(5) - 2);
    for (int i = 0; i < KEYS * SHARED * 2 * SIZE; i++) cache[i / (2 * SIZE) / SHARED][i / (2 * SIZE) % SHARED][i % (2 * SIZE)] = (float)(below(7) - 3);
    for (int i = 0; i < M * KEYS; i++) mask[i / KEYS][i % KEYS] = below(4) ? (float)below(3) : -INFINITY;
    values = keys;
    values.data = &cache[0][0][SIZE];
    values.size -= SIZE * sizeof(float);
    OK(qgemm_context_new(NULL, &context));
    attention();
    products();
    writing();
    qgemm_context_free(context);
    return 0;
}
