// Every call gives the same bits under any floating-point mode, and leaves each thread's as it was.
#define _GNU_SOURCE
#include <fenv.h>
#include <pthread.h>

#include "check.h"

#ifdef __x86_64__
#include <xmmintrin.h>
static void flush_subnormals(void) { _mm_setcsr(_mm_getcsr() | 0x8040); }
static unsigned mode(void) { return _mm_getcsr() & ~0x3fu; }
#else
static void flush_subnormals(void) {}
static unsigned mode(void) { return (unsigned)fegetround(); }
#endif

enum { M = 12, N = 256, K = 256, MODES = 6 };

static float x[M * K], w[N * K];
static int chosen;
static unsigned hosts_mode;

static void set_mode(void) {
    fesetenv(FE_DFL_ENV);
    const int rounding[] = {FE_TONEAREST, FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO};
    if (chosen < 4) fesetround(rounding[chosen]);
    if (chosen == 4) flush_subnormals();
    if (chosen == 5) feenableexcept(FE_ALL_EXCEPT);
}

struct work { qgemm_job job; void *data; size_t worker; };

static void *serve(void *argument) {
    const struct work *work = argument;
    EXPECT(mode() == hosts_mode);
    work->job(work->data, work->worker);
    EXPECT(mode() == hosts_mode);
    return NULL;
}

// Its threads inherit their mode, as OpenMP's do.
static void fresh_threads(void *calls, size_t workers, qgemm_job job, void *data) {
    ++*(int *)calls;
    for (size_t worker = 0; worker < workers; worker++) {
        pthread_t thread;
        struct work work = {job, data, worker};
        EXPECT(pthread_create(&thread, NULL, serve, &work) == 0 && pthread_join(thread, NULL) == 0);
    }
}

struct results { unsigned char blocks[N * K * 2]; float row[K], y[3][M * N]; uint16_t halves[M * N]; };

static void compute(uint32_t format, struct results *out) {
    int calls = 0;
    size_t size;
    qgemm_weights *weights;
    memset(out, 0, sizeof *out);
    OK(qgemm_format_size(format, N, K, &size));
    OK(qgemm_quantize(format, IN(w, N, K), out->blocks, size));
    OK(qgemm_weights_from_blocks(format, out->blocks, size, N, K, NULL, &weights));
    OK(qgemm_weights_read_row(weights, 1, out->row, K));
    const qgemm_config configs[] = {
        {.threads = 1},
        {.threads = 2, .precision = QGEMM_PRECISION_F32},
        {.threads = 2, .backend = QGEMM_BACKEND_SCALAR, .executor = fresh_threads, .executor_data = &calls},
    };
    for (size_t i = 0; i < 3; i++) {
        qgemm_context *context;
        OK(qgemm_context_new(&configs[i], &context));
        OK(qgemm_matmul(context, IN(x, M, K), weights, OUT(out->y[i], M, N), NULL));
        OK(qgemm_matmul(context, IN(x, M, K), weights, &(qgemm_output){out->halves, M, N, 0, QGEMM_TYPE_F16},
                        &(qgemm_options){.nonlinearity = QGEMM_NONLINEARITY_SILU}));
        qgemm_context_free(context);
    }
    EXPECT(calls > 0);
    qgemm_weights_free(weights);
}

// Rounding up once turned this X's codes of 127 into -128.
static void identity(void) {
    static signed char blocks[32][34];
    float ones[32], y[32];
    qgemm_weights *weights;
    qgemm_context *context;
    for (int i = 0; i < 32; i++) blocks[i][1] = 0x3c, blocks[i][2 + i] = 127, ones[i] = 0.03f;
    chosen = 1, set_mode();
    OK(qgemm_weights_from_blocks(QGEMM_FORMAT_Q8_0, blocks, sizeof blocks, 32, 32, NULL, &weights));
    OK(qgemm_context_new(NULL, &context));
    OK(qgemm_matmul(context, IN(ones, 1, 32), weights, OUT(y, 1, 32), NULL));
    fesetenv(FE_DFL_ENV);
    for (int i = 0; i < 32; i++) EXPECT(fabsf(y[i] - 3.81f) < 1e-5f);
}

int main(void) {
    static struct results expected, actual;
    for (int i = 0; i < N * K; i++) w[i] = (float)(below(2001) - 1000) / 999;
    for (int i = 0; i < M * K; i++) x[i] = (float)(below(2001) - 1000) / 777 * (i < K ? 1e-39f : 1);
    const uint32_t formats[] = {QGEMM_FORMAT_Q8_0, QGEMM_FORMAT_Q4_1, QGEMM_FORMAT_Q4_K, QGEMM_FORMAT_F16};
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++) {
        for (chosen = 0; chosen < MODES; chosen++) {
            set_mode();
            hosts_mode = mode();
            compute(formats[i], chosen == 0 ? &expected : &actual);
            EXPECT(mode() == hosts_mode);
            EXPECT(chosen == 0 || memcmp(&expected, &actual, sizeof actual) == 0);
        }
    }
    identity();
    return 0;
}
