// Opens the library that it is given, multiplies on its threads, and closes it while they still spin.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <qgemm.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define EXPECT(condition) ((condition) ? (void)0 : (fprintf(stderr, "%d: %s\n", __LINE__, #condition), exit(1)))
#define CALL(name, ...) (__extension__(__typeof__(&name)) dlsym(library, #name))(__VA_ARGS__)

enum { M = 16, N = 512, K = 256 };

static const char *path;

static void multiply(void *library, size_t threads) {
    static float x[M * K], y[M * N];
    static char blocks[N * K / 32 * 34];
    qgemm_context *context;
    qgemm_weights *weights;
    EXPECT(CALL(qgemm_context_new, &(qgemm_config){.threads = threads}, &context) == QGEMM_OK);
    EXPECT(CALL(qgemm_weights_from_blocks, QGEMM_FORMAT_Q8_0, blocks, sizeof blocks, N, K, NULL, &weights) == QGEMM_OK);
    EXPECT(CALL(qgemm_matmul, context, &(qgemm_input){x, M, K, 0, 0}, weights, &(qgemm_output){y, M, N, 0, 0}, NULL) == QGEMM_OK);
    CALL(qgemm_weights_free, weights);
    CALL(qgemm_context_free, context);
}

// A thread of the host's, which ends only once the library is closed.
static void *use_and_close(void *threads) {
    void *library = dlopen(path, RTLD_NOW);
    EXPECT(library);
    multiply(library, *(size_t *)threads);
    EXPECT(dlclose(library) == 0);
    return NULL;
}

static void *record_and_close(void *unused) {
    void *library = dlopen(path, RTLD_NOW);
    qgemm_recorder *recorder;
    EXPECT(library && CALL(qgemm_recorder_new, &recorder) == QGEMM_OK);
    multiply(library, 1);
    CALL(qgemm_recorder_free, recorder);
    EXPECT(dlclose(library) == 0);
    return unused;
}

// The arguments are the library, and a number of threads or "record".
int main(int argc, char **argv) {
    EXPECT(argc == 3);
    path = argv[1];
    size_t threads = (size_t)atoi(argv[2]);
    pthread_t thread;
    EXPECT(pthread_create(&thread, NULL, argv[2][0] == 'r' ? record_and_close : use_and_close, &threads) == 0);
    EXPECT(pthread_join(thread, NULL) == 0);
    // The loader finishes closing a library whose thread-locals are gone at the next `dlclose`.
    void *other = dlopen("libutil.so.1", RTLD_NOW);
    EXPECT(!other || dlclose(other) == 0);
    usleep(3000);
    EXPECT((threads < 2 && argv[2][0] != 'r') || dlopen(path, RTLD_NOW | RTLD_NOLOAD));
    return 0;
}
