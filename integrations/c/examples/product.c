// Quantizes a matrix, packs it and multiplies by it.
#include <qgemm.h>
#include <stdio.h>
#include <stdlib.h>

enum { M = 2, N = 64, K = 128 };

static void check(qgemm_status status) {
    if (status != QGEMM_OK) {
        fprintf(stderr, "qgemm: %s\n", qgemm_last_error());
        exit(EXIT_FAILURE);
    }
}

int main(void) {
    static float w[N * K], x[M * K], y[M * N];
    for (int i = 0; i < N * K; i++) w[i] = 0.5f;
    for (int i = 0; i < M * K; i++) x[i] = 1.0f;

    // An engine would take these bytes from a GGUF file.
    static unsigned char blocks[N * K / 32 * 18];
    const qgemm_input values = {.data = w, .rows = N, .cols = K};
    check(qgemm_quantize(QGEMM_FORMAT_Q4_0, &values, blocks, sizeof blocks));

    qgemm_weights *weights;
    qgemm_context *context;
    check(qgemm_weights_from_blocks(QGEMM_FORMAT_Q4_0, blocks, sizeof blocks, N, K, NULL, &weights));
    check(qgemm_context_new(NULL, &context));

    const qgemm_input input = {.data = x, .rows = M, .cols = K};
    const qgemm_output output = {.data = y, .rows = M, .cols = N};
    check(qgemm_matmul(context, &input, weights, &output, NULL));

    qgemm_plan plan;
    check(qgemm_context_plan(context, M, weights, &plan));
    printf("qgemm %s on %s: y[0] = %g\n", qgemm_version(), plan.kernel, y[0]);

    qgemm_context_free(context);
    qgemm_weights_free(weights);
    return 0;
}
