// A feed-forward layer and a mixture of them, each split over MPI processes and checked against one.
//
// In the mixture, each process has some of the experts, and computes their share of the sum.
// In the plain layer, each has a range of the inner width. That is a range of N in the gate and up
// matrices, so its part of their result needs nothing from the others. It is a range of K in the
// down matrix. Either way, one all-reduce adds the partial results up.
#include <math.h>
#include <mpi.h>
#include <qgemm.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TOKENS = 8, HIDDEN = 512, INNER = 1408, BLOCK = 32, BYTES = HIDDEN * INNER / BLOCK * 18 };
enum { X_BLOCK = 128, EXPERTS = 11, SLOTS = 3, EXPERT_BYTES = BYTES / EXPERTS };
enum { GATE, UP, DOWN, MATRICES };

// Every process makes the same weights. An engine would map one file, of which each process then
// reads only its shards.
static unsigned char blocks[MATRICES][BYTES];
static float x[TOKENS * HIDDEN];

static void check(qgemm_status status) {
    if (status != QGEMM_OK) {
        fprintf(stderr, "qgemm: %s\n", qgemm_last_error());
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }
}

static void randomize(float *values, size_t count) {
    static uint32_t state = 1;
    for (size_t i = 0; i < count; i++) {
        state = state * 1664525 + 1013904223;
        values[i] = (float)(state >> 8) / (1 << 23) - 1;
    }
}

static size_t rows(int matrix) { return matrix == DOWN ? HIDDEN : INNER; }
static size_t cols(int matrix) { return matrix == DOWN ? INNER : HIDDEN; }

// What the inner columns from `begin` to `end` add to the layer's result.
static void feed_forward(const qgemm_context *context, size_t begin, size_t end, float *y) {
    qgemm_weights *weights[MATRICES];
    for (int matrix = 0; matrix < MATRICES; matrix++) {
        const qgemm_shard shard = {matrix == DOWN ? QGEMM_AXIS_K : QGEMM_AXIS_N, begin, end};
        check(qgemm_weights_from_blocks(QGEMM_FORMAT_Q4_0, blocks[matrix], BYTES, rows(matrix),
                                        cols(matrix), &shard, &weights[matrix]));
    }
    static float inner[TOKENS * INNER];
    const qgemm_options swiglu = {.gate = weights[GATE], .nonlinearity = QGEMM_NONLINEARITY_SILU};
    check(qgemm_matmul(context, &(qgemm_input){.data = x, .rows = TOKENS, .cols = HIDDEN}, weights[UP],
                       &(qgemm_output){.data = inner, .rows = TOKENS, .cols = end - begin}, &swiglu));
    check(qgemm_matmul(context, &(qgemm_input){.data = inner, .rows = TOKENS, .cols = end - begin},
                       weights[DOWN], &(qgemm_output){.data = y, .rows = TOKENS, .cols = HIDDEN}, NULL));
    for (int matrix = 0; matrix < MATRICES; matrix++) qgemm_weights_free(weights[matrix]);
}

// What the experts of process `rank` add to a mixture's result. Each has an eleventh of the blocks.
static void mixture(const qgemm_context *context, int rank, int ranks, float *y) {
    qgemm_weights *weights[MATRICES][EXPERTS] = {{NULL}};
    for (int matrix = 0; matrix < MATRICES; matrix++) {
        const size_t n = matrix == DOWN ? HIDDEN : INNER / EXPERTS, k = HIDDEN * INNER / EXPERTS / n;
        for (int expert = rank; expert < EXPERTS; expert += ranks) {
            const qgemm_blocks own = {QGEMM_FORMAT_Q4_0, &blocks[matrix][expert * EXPERT_BYTES], EXPERT_BYTES, 1, n, k};
            check(qgemm_pack_blocks(context, &own, NULL, &weights[matrix][expert]));
        }
    }
    // Every process has the router's choices for all experts.
    uint32_t ids[TOKENS * SLOTS];
    float shares[TOKENS * SLOTS];
    for (int slot = 0; slot < TOKENS * SLOTS; slot++) ids[slot] = slot * 7 % EXPERTS, shares[slot] = 1.0f / SLOTS;
    const qgemm_mixture layer = {
        .count = EXPERTS,
        .experts = (const qgemm_weights *const *)weights[UP],
        .gates = (const qgemm_weights *const *)weights[GATE],
        .downs = (const qgemm_weights *const *)weights[DOWN],
    };
    check(qgemm_matmul_mixture(context, &(qgemm_input){.data = x, .rows = TOKENS, .cols = HIDDEN}, &layer,
                               &(qgemm_routing){ids, shares, TOKENS, SLOTS},
                               &(qgemm_output){.data = y, .rows = TOKENS, .cols = HIDDEN},
                               &(qgemm_options){.nonlinearity = QGEMM_NONLINEARITY_SILU}));
    for (int matrix = 0; matrix < MATRICES; matrix++) {
        for (int expert = 0; expert < EXPERTS; expert++) qgemm_weights_free(weights[matrix][expert]);
    }
}

// Adds up the processes' parts. Every term is the same as in `whole`, so they differ from that only
// by the order of a float sum.
static double error_of_sum(float *part, const float *whole) {
    MPI_Allreduce(MPI_IN_PLACE, part, TOKENS * HIDDEN, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    double error = 0, size = 0;
    for (int i = 0; i < TOKENS * HIDDEN; i++) {
        error += pow(part[i] - whole[i], 2);
        size += pow(whole[i], 2);
    }
    return sqrt(error / size);
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    static float floats[HIDDEN * INNER], split[TOKENS * HIDDEN], whole[TOKENS * HIDDEN];
    for (int matrix = 0; matrix < MATRICES; matrix++) {
        randomize(floats, HIDDEN * INNER);
        const qgemm_input values = {.data = floats, .rows = rows(matrix), .cols = cols(matrix)};
        check(qgemm_quantize(QGEMM_FORMAT_Q4_0, &values, blocks[matrix], BYTES));
    }
    randomize(x, TOKENS * HIDDEN);

    // One process for each core. With one for each socket, give it that socket's threads.
    qgemm_context *context;
    check(qgemm_context_new(&(qgemm_config){.threads = 1}, &context));

    // A shard of K must hold whole blocks. With whole blocks of X too, it rounds X as one process does.
    const size_t begin = (size_t)(INNER / X_BLOCK * rank / ranks) * X_BLOCK;
    const size_t end = (size_t)(INNER / X_BLOCK * (rank + 1) / ranks) * X_BLOCK;
    feed_forward(context, begin, end, split);
    feed_forward(context, 0, INNER, whole);
    const double plain = error_of_sum(split, whole);

    // A process that would have no expert has nothing to add.
    memset(split, 0, sizeof split);
    if (rank < EXPERTS) mixture(context, rank, ranks, split);
    mixture(context, 0, 1, whole);
    const double mixed = error_of_sum(split, whole);
    if (rank == 0) printf("%d processes differ from one by %.1e, and by %.1e in a mixture\n", ranks, plain, mixed);

    qgemm_context_free(context);
    MPI_Finalize();
    return plain < 1e-6 && mixed < 1e-6 ? EXIT_SUCCESS : EXIT_FAILURE;
}
