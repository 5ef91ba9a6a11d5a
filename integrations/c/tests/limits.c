// Whenever memory or threads run out, a call gives a status or the right result, and never aborts.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

enum { M = 8, N = 512, K = 256, MANY = 6, STEPS = 14, KIB = 1024 };

static float x[M * K], y[MANY][M * N];
static signed char blocks[N * K / 32][34];
static int threads_left = 1000;

static void (*before_next_thread)(void);

// Stands in for a limit on threads, which does not bind root.
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *), void *argument) {
    static int (*real)(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
    if (!real) *(void **)&real = dlsym(RTLD_NEXT, "pthread_create");
    void (*hook)(void) = before_next_thread;
    before_next_thread = NULL;
    if (hook) hook();
    return threads_left-- > 0 ? real(thread, attributes, start, argument) : EAGAIN;
}

static void cap_addresses(size_t more) {
    size_t pages;
    FILE *file = fopen("/proc/self/statm", "r");
    EXPECT(file && fscanf(file, "%zu", &pages) == 1 && fclose(file) == 0);
    const struct rlimit limit = {pages * (size_t)sysconf(_SC_PAGESIZE) + more, RLIM_INFINITY};
    EXPECT(setrlimit(RLIMIT_AS, &limit) == 0);
}

// Leaves the process nothing but one free block of `spare` bytes.
static void exhaust(size_t spare) {
    void *volatile kept = spare ? malloc(spare) : NULL, *volatile taken;
    cap_addresses(0);
    for (size_t size = 1 << 20; size > 0; size -= size > KIB ? size / 2 : 8) {
        while ((taken = malloc(size))) {}
    }
    free(kept);
}

static int step, starved_step = -1, failures;
static size_t spare_bytes;

static void next_step(void) {
    if (step++ == starved_step) exhaust(spare_bytes);
}

static int went_well(qgemm_status status) {
    if (status == QGEMM_OK) return 1;
    EXPECT((status == QGEMM_OUT_OF_MEMORY || status == QGEMM_SYSTEM_ERROR) && *qgemm_last_error());
    failures++;
    return 0;
}

#define TRY(call) (next_step(), went_well(call))

static void multiply(const qgemm_context *context, const qgemm_weights *weights) {
    qgemm_target targets[MANY];
    for (int i = 0; i < MANY; i++) targets[i] = (qgemm_target){weights, *OUT(y[i], M, N), NULL};
    const qgemm_options options = {.label = "not UTF-8: \xff"};
    for (int is_many = 0; is_many < 2; is_many++) {
        memset(y, 0, sizeof y);
        const int is_done = TRY(is_many ? qgemm_matmul_many(context, IN(x, M, K), targets, MANY)
                                        : qgemm_matmul(context, IN(x, M, K), weights, OUT(y[0], M, N), &options));
        for (int i = 0; i < M * N; i++) EXPECT(y[0][i] == (is_done ? 127 * K : 0));
    }
}

// Goes on with whatever it gets. Returns how many calls failed.
static int use_everything(void) {
    qgemm_context *shared, *own;
    qgemm_weights *weights, *grouped, *experts;
    qgemm_recorder *recorder;
    qgemm_recording *recording = NULL;
    const qgemm_woq_layer layer = {.bits = 8, .n = 1, .k = 32, .codes = {blocks, 32, QGEMM_TYPE_U8, 1, {32}},
                                   .scales = {x, 4, QGEMM_TYPE_F32, 1, {1}}};
    TRY(qgemm_weights_from_blocks(QGEMM_FORMAT_Q8_0, blocks, sizeof blocks, N, K, NULL, &weights));
    TRY(qgemm_weights_from_woq(&layer, NULL, &grouped));
    if (grouped) TRY(qgemm_weights_stack(&grouped, 1, &experts));
    TRY(qgemm_context_new(NULL, &shared));
    TRY(qgemm_context_new(&(qgemm_config){.threads = 3}, &own));
    if (weights && shared) multiply(shared, weights);
    TRY(qgemm_recorder_new(&recorder));
    next_step();
    qgemm_range_push("layer \xff");
    for (int i = 0; i < 500; i++) qgemm_mark("a mark");
    if (weights && own) multiply(own, weights);
    qgemm_range_pop();
    if (recorder) TRY(qgemm_recorder_take(recorder, &recording));
    if (recording) TRY(qgemm_recording_write_chrome_trace(recording, "/dev/null"));
    next_step();
    EXPECT(qgemm_format_size(QGEMM_FORMAT_Q8_0, 1, 33, &(size_t){0}) != QGEMM_OK);
    EXPECT(qgemm_format_size(15, 1, 256, &(size_t){0}) != QGEMM_OK);
    qgemm_recording_free(recording), qgemm_recorder_free(recorder);
    qgemm_context_free(own), qgemm_context_free(shared), qgemm_weights_free(weights);
    return failures;
}

static void on_a_new_thread(void *(*work)(void *), void *argument) {
    pthread_t thread;
    EXPECT(pthread_create(&thread, NULL, work, argument) == 0 && pthread_join(thread, NULL) == 0);
}

static qgemm_context *a_context;
static qgemm_weights *some_weights;
static long more_addresses;

static void *multiply_once(void *unused) {
    EXPECT(qgemm_matmul(a_context, IN(x, M, K), some_weights, OUT(y[0], M, N), NULL) == QGEMM_OK);
    return unused;
}

static void prepare(size_t threads, size_t n) {
    EXPECT(qgemm_context_new(&(qgemm_config){.threads = threads}, &a_context) == QGEMM_OK);
    EXPECT(qgemm_weights_from_blocks(QGEMM_FORMAT_Q8_0, blocks, n * K / 32 * 34, n, K, NULL, &some_weights) == QGEMM_OK);
}

// This thread has no heap of its own yet, and now no room for one.
static void *take_with_few_addresses(void *recorder) {
    qgemm_recording *recording;
    cap_addresses((size_t)more_addresses);
    _exit(went_well(qgemm_recorder_take(recorder, &recording)) ? 0 : 100);
}

static int summarize_on_a_new_thread(void) {
    qgemm_recorder *recorder;
    prepare(1, 16);
    EXPECT(qgemm_recorder_new(&recorder) == QGEMM_OK);
    for (int i = 0; i < 300; i++) {
        char label[16];
        sprintf(label, "%d", i);
        const qgemm_options options = {.label = label};
        EXPECT(qgemm_matmul(a_context, IN(x, 1, K), some_weights, OUT(y[0], 1, 16), &options) == QGEMM_OK);
    }
    on_a_new_thread(take_with_few_addresses, recorder);
    return 1;
}

static void wait_for_a_product(void) {
    on_a_new_thread(multiply_once, NULL);
}

// As when the loader's lock is held by a constructor that multiplies.
static int start_the_pool_during_a_product(void) {
    prepare(0, N);
    before_next_thread = wait_for_a_product;
    multiply_once(NULL);
    return 0;
}

static int use_everything_in_steps(void) {
    const int count = use_everything();
    EXPECT(count > 0 || step == STEPS);
    return count;
}

static int (*scenario)(void) = use_everything_in_steps;

// Runs it in a new process, once that has `more` addresses left, if that is not negative.
static int failures_with(long more, const char *what, long amount) {
    const pid_t child = fork();
    if (child == 0) {
        alarm(60);
        if (more >= 0) cap_addresses((size_t)more);
        _exit(scenario() > 0 ? 100 : 0);
    }
    int status;
    EXPECT(waitpid(child, &status, 0) == child);
    if (!WIFEXITED(status) || WEXITSTATUS(status) % 100 != 0) {
        fprintf(stderr, "status %#x with %s %ld, at step %d\n", status, what, amount, starved_step);
        exit(1);
    }
    return WEXITSTATUS(status) > 0;
}

// A stack cannot grow once the addresses are gone, which is no fault of a library's.
static void grow_stack(void) {
    volatile char stack[512 * KIB];
    for (size_t i = 0; i < sizeof stack; i += KIB) stack[i] = 0;
}

int main(void) {
    void (*volatile not_inlined)(void) = grow_stack;
    not_inlined();
    for (int i = 0; i < M * K; i++) x[i] = 127;
    for (int i = 0; i < N * K / 32; i++) memset(blocks[i], 1, 34), blocks[i][0] = 0, blocks[i][1] = 0x3c;
    EXPECT(!failures_with(-1, "no limit", 0));

    EXPECT(failures_with(0, "addresses", 0));
    for (long more = KIB; more < 200 * KIB * KIB; more += 16 * KIB + more / 24) failures_with(more, "addresses", more);

    const size_t spares[] = {0, 200, 4 * KIB, 70 * KIB, 300 * KIB};
    for (starved_step = 0; starved_step < STEPS; starved_step++) {
        for (size_t i = 0; i < sizeof spares / sizeof *spares; i++) {
            spare_bytes = spares[i];
            failures_with(-1, "spare bytes", (long)spare_bytes);
        }
    }

    // A context that names its threads is refused, and the shared pool does without.
    starved_step = -1;
    for (threads_left = 0; threads_left < 4; threads_left++) {
        EXPECT(failures_with(-1, "threads", threads_left) == (threads_left < 2));
    }

    threads_left = 1000, scenario = summarize_on_a_new_thread;
    for (more_addresses = 0; more_addresses < 6 * KIB * KIB; more_addresses += 64 * KIB) {
        failures_with(-1, "addresses for a summary", more_addresses);
    }
    EXPECT(!failures_with(-1, "addresses for a summary", more_addresses));
    scenario = start_the_pool_during_a_product;
    EXPECT(!failures_with(-1, "a product under the loader's lock", 0));
    return 0;
}
