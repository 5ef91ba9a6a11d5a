// What the C tests share.
#include <math.h>
#include <qgemm.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) \
    ((condition) ? (void)0 \
                 : (fprintf(stderr, "%s:%d: %s (%s)\n", __FILE__, __LINE__, #condition, qgemm_last_error()), exit(1)))
#define OK(call) EXPECT((call) == QGEMM_OK)
#define IN(data_, rows_, cols_) (&(qgemm_input){.data = (data_), .rows = (rows_), .cols = (cols_)})
#define OUT(data_, rows_, cols_) (&(qgemm_output){.data = (data_), .rows = (rows_), .cols = (cols_)})

// From 0 to `limit` - 1.
static inline int below(int limit) {
    static uint32_t state;
    state = state * 1664525 + 1013904223;
    return (int)(state >> 16) % limit;
}

// Q8_0 blocks with a scale of one, whose small codes are also written to `values`.
static inline qgemm_weights *random_weights(size_t n, size_t k, float *values) {
    const size_t size = n * k / 32 * 34;
    signed char *blocks = calloc(size, 1);
    for (size_t i = 0; i < n * k; i++) {
        blocks[i / 32 * 34 + 1] = 0x3c;
        values[i] = blocks[i / 32 * 34 + 2 + i % 32] = (signed char)(below(7) - 3);
    }
    qgemm_weights *weights;
    OK(qgemm_weights_from_blocks(QGEMM_FORMAT_Q8_0, blocks, size, n, k, NULL, &weights));
    free(blocks);
    return weights;
}
