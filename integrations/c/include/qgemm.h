/* qgemm: quantized matrix products, Y[M,N] = X[M,K] * W[N,K]^T.
 *
 * A function that can fail returns a status, and qgemm_last_error() then says why. It has written
 * nothing, except that a handle it was to make is NULL. NULL and misaligned pointers, wrong sizes
 * and unknown constants are such failures. A pointer may be NULL where its comment says so, or
 * where it points to nothing. Any other must be valid for the size that comes with it. No pointer
 * is kept after a call, except those of a qgemm_executor and the bytes of qgemm_borrow_blocks,
 * which no call may be given to write.
 *
 * Any number of threads may use a handle at once, until one frees it.
 *
 * Results do not depend on any thread's rounding, flushing or trapping mode, and each thread keeps
 * its mode.
 *
 * Zero is the default of every field that has one. No struct will change: later versions add
 * functions and constants.
 *
 * cbindgen writes this file. To renew it: UPDATE_HEADER=1 cargo test -p qgemm-c --test header
 */

#ifndef QGEMM_H
#define QGEMM_H

#include <stddef.h>
#include <stdint.h>

// The version of this header.
#define QGEMM_VERSION_MAJOR 0

// A library of the same major version, and this minor one or a later, has all that is here.
#define QGEMM_VERSION_MINOR 1

// Hides later keys. The queries are the last tokens, so the last of them sees the last key.
#define QGEMM_FLAG_CAUSAL 32

// The fastest back end that the CPU has, and that the variable `QGEMM_BACKEND` allows.
#define QGEMM_BACKEND_BEST 0

// The portable reference.
#define QGEMM_BACKEND_SCALAR 1

// AVX2.
#define QGEMM_BACKEND_AVX2 2

// AVX-512.
#define QGEMM_BACKEND_AVX512 3

// AMX. Linux grants it to the whole process, and refuses a small `sigaltstack` from then on.
#define QGEMM_BACKEND_AMX 4

// X is rounded to int8 in blocks. A row of Y has the same bits everywhere. As the default, it
// gives way to the variable `QGEMM_PRECISION`.
#define QGEMM_PRECISION_INT8 0

// Nothing is rounded but the f32 sums.
#define QGEMM_PRECISION_F32 1

// X and W may be rounded to bf16, where that is faster.
#define QGEMM_PRECISION_BF16 2

// X and W may be rounded to int8 in blocks of 256, where that is faster.
#define QGEMM_PRECISION_INT8_FAST 3

// Elements are `float`.
#define QGEMM_TYPE_F32 0

// IEEE half precision.
#define QGEMM_TYPE_F16 1

// bfloat16.
#define QGEMM_TYPE_BF16 2

// Only in a `qgemm_tensor`, or with a `qgemm_calibration`.
#define QGEMM_TYPE_U8 3

// Only in a `qgemm_tensor`, or with a `qgemm_calibration`.
#define QGEMM_TYPE_I8 4

// Only in a `qgemm_tensor`.
#define QGEMM_TYPE_I32 5

// Only in a `qgemm_tensor`: PyTorch's `float8_e4m3fn`.
#define QGEMM_TYPE_F8_E4M3 6

// Only in a `qgemm_tensor`: a power of two, as its exponent plus 127.
#define QGEMM_TYPE_F8_E8M0 7

// No function.
#define QGEMM_NONLINEARITY_NONE 0

// `x / (1 + exp(-x))`.
#define QGEMM_NONLINEARITY_SILU 1

// GELU with the error function.
#define QGEMM_NONLINEARITY_GELU 2

// GELU with tanh, as in ggml.
#define QGEMM_NONLINEARITY_GELU_TANH 3

// Adds the result to what Y holds, such as a residual.
#define QGEMM_FLAG_ADD_TO_Y 1

// Runs this call in `QGEMM_PRECISION_INT8`, in place of the context's precision.
#define QGEMM_FLAG_INT8 2

// The same for `QGEMM_PRECISION_F32`.
#define QGEMM_FLAG_F32 4

// The same for `QGEMM_PRECISION_BF16`.
#define QGEMM_FLAG_BF16 8

// The same for `QGEMM_PRECISION_INT8_FAST`.
#define QGEMM_FLAG_INT8_FAST 16

// A format is its `ggml_type` number, as a GGUF file gives it. This one has a float for each weight.
#define QGEMM_FORMAT_F32 0

// An f16 for each weight.
#define QGEMM_FORMAT_F16 1

// A bf16 for each weight.
#define QGEMM_FORMAT_BF16 30

// 32 weights in 18 bytes.
#define QGEMM_FORMAT_Q4_0 2

// 32 weights in 20 bytes.
#define QGEMM_FORMAT_Q4_1 3

// 32 weights in 22 bytes.
#define QGEMM_FORMAT_Q5_0 6

// 32 weights in 24 bytes.
#define QGEMM_FORMAT_Q5_1 7

// 32 weights in 34 bytes.
#define QGEMM_FORMAT_Q8_0 8

// 256 weights in 84 bytes.
#define QGEMM_FORMAT_Q2_K 10

// 256 weights in 110 bytes.
#define QGEMM_FORMAT_Q3_K 11

// 256 weights in 144 bytes.
#define QGEMM_FORMAT_Q4_K 12

// 256 weights in 176 bytes.
#define QGEMM_FORMAT_Q5_K 13

// 256 weights in 210 bytes.
#define QGEMM_FORMAT_Q6_K 14

// 32 weights in 18 bytes.
#define QGEMM_FORMAT_IQ4_NL 20

// 256 weights in 136 bytes.
#define QGEMM_FORMAT_IQ4_XS 23

// 32 weights in 17 bytes.
#define QGEMM_FORMAT_MXFP4 39

// 64 weights in 36 bytes.
#define QGEMM_FORMAT_NVFP4 40

// 256 weights in 50 bytes.
#define QGEMM_FORMAT_IQ1_S 19

// 256 weights in 56 bytes.
#define QGEMM_FORMAT_IQ1_M 29

// 256 weights in 66 bytes.
#define QGEMM_FORMAT_IQ2_XXS 16

// 256 weights in 74 bytes.
#define QGEMM_FORMAT_IQ2_XS 17

// 256 weights in 82 bytes.
#define QGEMM_FORMAT_IQ2_S 22

// 256 weights in 98 bytes.
#define QGEMM_FORMAT_IQ3_XXS 18

// 256 weights in 110 bytes.
#define QGEMM_FORMAT_IQ3_S 21

// 256 weights in 54 bytes.
#define QGEMM_FORMAT_TQ1_0 34

// 256 weights in 66 bytes.
#define QGEMM_FORMAT_TQ2_0 35

// 128 weights in 18 bytes.
#define QGEMM_FORMAT_Q1_0 41

// 64 weights in 18 bytes.
#define QGEMM_FORMAT_Q2_0 42

// An eight-bit float for each weight.
#define QGEMM_FORMAT_F8_E4M3 43

// A shard of rows of W. Its product is those columns of Y.
#define QGEMM_AXIS_N 0

// A shard of columns of W, which must not cut a block or a group. It takes those columns of X, and
// the products of all shards add up to Y.
#define QGEMM_AXIS_K 1

// N rows of bytes with the lowest bits first, and N x groups scales and zero points.
#define QGEMM_LAYOUT_PLAIN 0

// GPTQ's `qweight`, `scales` and `qzeros`, where `checkpoint_format` is absent or "gptq". If the
// zero points could be read in two ways, the status is `QGEMM_AMBIGUOUS`.
#define QGEMM_LAYOUT_GPTQ_V1 1

// The same, where it is "gptq_v2".
#define QGEMM_LAYOUT_GPTQ_V2 2

// AWQ's `qweight`, `scales` and `qzeros`, in its GEMM version.
#define QGEMM_LAYOUT_AWQ 3

// compressed-tensors' `weight_packed`, `weight_scale` and `weight_zero_point`.
#define QGEMM_LAYOUT_COMPRESSED_TENSORS 4

// The `B`, `scales` and `zero_points` of ONNX's MatMulNBits.
#define QGEMM_LAYOUT_MATMUL_NBITS 5

// GPTQ whose zero points are known to be stored as they are.
#define QGEMM_LAYOUT_GPTQ_PLAIN 6

// The same, less one, where a 0 borrows from the next field of its word. GPTQModel writes this.
#define QGEMM_LAYOUT_GPTQ_BORROW 7

// The same, less one, where a 0 becomes all ones. Neural Compressor writes this.
#define QGEMM_LAYOUT_GPTQ_WRAP 8

// AWQ in its GEMV version.
#define QGEMM_LAYOUT_AWQ_GEMV 9

// MLX's affine `weight` and `scales`, with its `biases` as `zero_points`. A weight is `code * scale + bias`.
#define QGEMM_LAYOUT_MLX 10

// E4M3 codes, N x K. The scales are floats or E8M0: one, one for each row, or one for each block.
#define QGEMM_MINIFLOAT_FP8 0

// E2M1 codes in N x K/2 bytes, the low nibble first, and N x K/16 scales in E4M3.
#define QGEMM_MINIFLOAT_NVFP4 1

// The same codes, which may be shaped N x K/32 x 16, and N x K/32 scales in E8M0.
#define QGEMM_MINIFLOAT_MXFP4 2

// The choice of kernels, the threads and scratch memory. Make one and keep it.
typedef struct qgemm_context qgemm_context;

// Records the ranges of the whole process, from when it is made until it is freed.
typedef struct qgemm_recorder qgemm_recorder;

// What a recorder has recorded.
typedef struct qgemm_recording qgemm_recording;

// An N x K matrix that is packed or borrowed, or a stack of them. It serves every context.
typedef struct qgemm_weights qgemm_weights;

// `QGEMM_OK`, or a kind of failure. Later versions may have more kinds.
typedef int32_t qgemm_status;

// Queries, keys, values or a mask: a row for each sequence, token and head. Rows may overlap or repeat.
typedef struct qgemm_heads {
  // Its first row, at any alignment.
  const void *data;
  // The bytes that may be read from there.
  size_t size;
  // A `QGEMM_FORMAT_` constant: F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1 or IQ4_NL.
  uint32_t format;
  // The sequences, the tokens, the heads and the values in a row.
  size_t shape[4];
  // The bytes between sequences, tokens and heads. If all are zero, the rows follow each other
  // and fill `size`.
  size_t strides[3];
} qgemm_heads;

// A row-major matrix to write. Elements between its rows are not touched, but no other argument of
// the call may lie there, and no other thread may use them meanwhile.
typedef struct qgemm_output {
  // Its first element.
  void *data;
  // How many rows it has.
  size_t rows;
  // The elements in each.
  size_t cols;
  // The elements from the start of one row to that of the next. Zero means `cols`.
  size_t stride;
  // A `QGEMM_TYPE_` constant for floats.
  uint32_t dtype;
} qgemm_output;

// What an attention has beyond `softmax(Q * K^T / sqrt(size)) * V`. A logit is
// `soft_cap * tanh(scale * q * k / soft_cap) + slope * mask`.
typedef struct qgemm_attention_options {
  // Zero means one over the square root of a key's size.
  float scale;
  // Zero means none.
  float soft_cap;
  // `QGEMM_FLAG_CAUSAL`, and a flag for a precision.
  uint32_t flags;
  // Unless it is zero, the attention is causal and a query sees only so many keys, its own included.
  size_t window;
  // NULL, or the keys that each sequence has.
  const size_t *lengths;
  // NULL, or floats with a token for each query and a value for each key. Minus infinity hides a key.
  // If it has fewer heads than Q, head `h` takes its head `h % heads`, and so for sequences.
  const struct qgemm_heads *mask;
  // NULL, or ALiBi's slope for each of Q's heads. Without a mask it is a factor of minus the distance.
  const float *slopes;
  // NULL, or a logit for each of Q's heads that takes part in the softmax but has no value.
  const float *sinks;
  // NULL, or the call's name in a profile.
  const char *label;
  // Must be NULL. Later versions may chain more settings here.
  const void *next;
} qgemm_attention_options;

// A row-major matrix to read. During the call nothing may write to it, even between its rows.
typedef struct qgemm_input {
  // Its first element.
  const void *data;
  // How many rows it has.
  size_t rows;
  // The elements in each.
  size_t cols;
  // The elements from the start of one row to that of the next. Zero means `cols`.
  size_t stride;
  // A `QGEMM_TYPE_` constant for floats.
  uint32_t dtype;
} qgemm_input;

// One worker's part of a product.
typedef void (*qgemm_job)(void *job_data, size_t worker);

// Calls `job(job_data, i)` for each `i` below `workers`, in parallel if it can, and waits for them.
// It may skip jobs, which the caller then does. No job waits for another to start. It is called
// from every thread that runs a product, in that thread's own floating-point mode, and must not throw
// or `longjmp`.
typedef void (*qgemm_executor)(void *executor_data, size_t workers, qgemm_job job, void *job_data);

// The settings of a context.
typedef struct qgemm_config {
  // A `QGEMM_BACKEND_` constant. No back end above it is used.
  uint32_t backend;
  // A `QGEMM_PRECISION_` constant.
  uint32_t precision;
  // The most workers, the caller included. Zero shares one pool with a worker for each CPU.
  size_t threads;
  // Your own threads, or NULL for qgemm's. With it, `threads` must not be zero.
  qgemm_executor executor;
  // Is passed to `executor` until the context is freed.
  void *executor_data;
  // Must be NULL. Later versions may chain more settings here.
  const void *next;
} qgemm_config;

// What a product runs on.
typedef struct qgemm_plan {
  // A `QGEMM_BACKEND_` constant.
  uint32_t backend;
  // A `QGEMM_PRECISION_` constant, which may be more exact than the one asked for.
  uint32_t precision;
  // How many workers it is split for.
  size_t threads;
  // The kernel's name. It is for people, and may change.
  char kernel[64];
} qgemm_plan;

// The experts of a mixture, as lists of handles. A handle stands for all the matrices of its stack, in
// order. NULL stands for one expert that this process lacks, whose slots have a result of zeros.
typedef struct qgemm_mixture {
  // The handles in each list.
  size_t count;
  // The matrices that multiply X.
  const struct qgemm_weights *const *experts;
  // NULL, or their gates. This takes the place of the options' `gate`.
  const struct qgemm_weights *const *gates;
  // NULL, or the matrices that multiply each expert's result, in the same call. Y has their N.
  const struct qgemm_weights *const *downs;
  // NULL, or N values for each of those, present or not.
  const float *down_bias;
  // How many that is.
  size_t down_bias_len;
  // Must be NULL. Later versions may chain more settings here.
  const void *next;
} qgemm_mixture;

// The router's choices. Each token has some slots, and each slot names an expert.
typedef struct qgemm_routing {
  // `tokens` x `slots` ids.
  const uint32_t *ids;
  // NULL, and Y has a row for each slot. Or as many weights as ids, and Y has each token's
  // weighted sum.
  const float *weights;
  // The rows of `ids`.
  size_t tokens;
  // Its columns.
  size_t slots;
} qgemm_routing;

// What a product has beyond `v = X * W^T`. In order: `v += bias`; then `v = f(v)`, or with a gate
// `v *= f(X * gate^T + gate_bias)`; then the flags.
typedef struct qgemm_options {
  // NULL, or N values for each matrix of the weights.
  const float *bias;
  // How many that is.
  size_t bias_len;
  // NULL, or weights of the same shape, in any format.
  const struct qgemm_weights *gate;
  // As `bias`, for the gate.
  const float *gate_bias;
  // How many that is.
  size_t gate_bias_len;
  // A `QGEMM_NONLINEARITY_` constant: the `f` above.
  uint32_t nonlinearity;
  // A sum of `QGEMM_FLAG_` constants.
  uint32_t flags;
  // NULL, or the product's name in a profile.
  const char *label;
  // Must be NULL. Later versions may chain more settings here.
  const void *next;
} qgemm_options;

// One of the products of `qgemm_matmul_many`.
typedef struct qgemm_target {
  // One matrix.
  const struct qgemm_weights *weights;
  // M x N.
  struct qgemm_output y;
  // It may be NULL.
  const struct qgemm_options *options;
} qgemm_target;

// Static quantization: one scale and zero point for all of X. X is then floats, which are rounded with
// them, or ready-made codes of this type.
typedef struct qgemm_calibration {
  // The value of one step.
  float scale;
  // The code of zero.
  int32_t zero_point;
  // `QGEMM_TYPE_U8` or `QGEMM_TYPE_I8`.
  uint32_t dtype;
} qgemm_calibration;

// The part of a matrix that one process holds.
typedef struct qgemm_shard {
  // A `QGEMM_AXIS_` constant.
  uint32_t axis;
  // Its first row or column.
  size_t begin;
  // The one after its last.
  size_t end;
} qgemm_shard;

// A GGUF tensor: one matrix, or a stack of them that follow each other.
typedef struct qgemm_blocks {
  // A `QGEMM_FORMAT_` constant.
  uint32_t format;
  // The blocks, at any alignment.
  const void *data;
  // Their bytes.
  size_t size;
  // The matrices. There must be at least one.
  size_t count;
  // The rows of each.
  size_t n;
  // Its columns.
  size_t k;
} qgemm_blocks;

// The size of packed weights.
typedef struct qgemm_shape {
  // The rows of each matrix, which are the columns of Y.
  size_t n;
  // Its columns, which are those of X.
  size_t k;
  // The matrices in the stack.
  size_t count;
  // The memory that they take.
  size_t bytes;
} qgemm_shape;

// A row-major array as a file holds it. One that is all zero is absent.
typedef struct qgemm_tensor {
  // Its bytes, which may have any alignment.
  const void *data;
  // How many there are.
  size_t size;
  // A `QGEMM_TYPE_` constant.
  uint32_t dtype;
  // How many dimensions it has, from 1 to 4.
  size_t rank;
  // Those dimensions, outermost first.
  size_t shape[4];
} qgemm_tensor;

// One layer of a checkpoint. A weight is `(code - zero point) * scale`, or `table[code] * scale`.
typedef struct qgemm_woq_layer {
  // A `QGEMM_LAYOUT_` constant.
  uint32_t layout;
  // The width of a code: 4 or 8. GPTQ also has 2 and 3, and the plain layout and MLX have 2 to 6.
  uint32_t bits;
  // The columns that share a scale. Zero means all of K.
  size_t group_size;
  // The rows of W.
  size_t n;
  // Its columns.
  size_t k;
  // The codes.
  struct qgemm_tensor codes;
  // The scales.
  struct qgemm_tensor scales;
  // GPTQ, AWQ and MLX need them. Elsewhere they may be absent, and are then the middle code.
  struct qgemm_tensor zero_points;
  // The group of each column, in i32. It may be absent.
  struct qgemm_tensor g_idx;
  // NULL, or in the plain layout 16 values such as NF4's.
  const float *table;
  // Must be NULL. Later versions may chain more settings here.
  const void *next;
} qgemm_woq_layer;

// One NF4 or FP4 layer of bitsandbytes. The numbers are in the JSON of its `quant_state`.
typedef struct qgemm_bitsandbytes_layer {
  // The rows of W.
  size_t n;
  // Its columns.
  size_t k;
  // `blocksize`.
  size_t block_size;
  // The codes.
  struct qgemm_tensor weight;
  // The scales, in f32, or in u8 if they are nested.
  struct qgemm_tensor absmax;
  // The table of 16 values.
  struct qgemm_tensor quant_map;
  // It is absent without double quantization, and the next three are then ignored.
  struct qgemm_tensor nested_absmax;
  // The table of 256 values.
  struct qgemm_tensor nested_quant_map;
  // `nested_blocksize`.
  size_t nested_block_size;
  // `nested_offset`.
  float nested_offset;
} qgemm_bitsandbytes_layer;

// One layer whose codes are floats of eight or four bits. A weight is `code * scale`.
typedef struct qgemm_minifloat_layer {
  // A `QGEMM_MINIFLOAT_` constant.
  uint32_t kind;
  // The codes.
  struct qgemm_tensor codes;
  // The scales.
  struct qgemm_tensor scales;
  // Only for FP8: the rows and the columns that share a scale. Zeros if whole rows do.
  size_t block[2];
  // Only for NVFP4, where it multiplies every scale: ModelOpt's `weight_scale_2`, or one over
  // compressed-tensors' `weight_global_scale`. It must be above zero.
  double factor;
} qgemm_minifloat_layer;

// Success.
#define QGEMM_OK 0

// A pointer, size, constant or value is wrong.
#define QGEMM_INVALID_ARGUMENT 1

// The request may be sound, but this version or this machine cannot meet it.
#define QGEMM_UNSUPPORTED 2

// The allocator refused.
#define QGEMM_OUT_OF_MEMORY 3

// The operating system refused threads or a file.
#define QGEMM_SYSTEM_ERROR 4

// A fault in qgemm. Outputs may be partly written.
#define QGEMM_INTERNAL_ERROR 5

// A checkpoint's tensors can be read in two ways. Choose one with a more exact layout.
#define QGEMM_AMBIGUOUS 6

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The version of the library, such as "0.1.0".
const char *qgemm_version(void);

// Writes `softmax(scale * Q * K^T + mask) * V` to `y`, which has a row for each token of each sequence,
// with the results of all heads. Each head of `k` and `v` serves as many consecutive heads of `q`. A
// query that sees no key gives zeros. `options` may be NULL. Against a quantized `k`, Q may be rounded to
// int8, unless the precision is F32.
qgemm_status qgemm_attention(const struct qgemm_context *context,
                             const struct qgemm_heads *q,
                             const struct qgemm_heads *k,
                             const struct qgemm_heads *v,
                             const struct qgemm_output *y,
                             const struct qgemm_attention_options *options);

// Writes `factor * A * B^T` to `y` for each sequence and head, as for Q and K. Heads are shared and `y`
// is laid out as in `qgemm_attention`. Nothing is packed or rounded.
qgemm_status qgemm_matmul_heads_transposed(const struct qgemm_context *context,
                                           const struct qgemm_heads *a,
                                           const struct qgemm_heads *b,
                                           float factor,
                                           const struct qgemm_output *y);

// The same for `factor * A * B`, as for the weights and V. A row of `a` has a float for each token of `b`.
qgemm_status qgemm_matmul_heads(const struct qgemm_context *context,
                                const struct qgemm_heads *a,
                                const struct qgemm_heads *b,
                                float factor,
                                const struct qgemm_output *y);

// Rounds new keys or values to a format of `qgemm_heads`, and writes them to their place in a cache.
// `size` must be what `qgemm_format_size` tells. It allocates nothing.
qgemm_status qgemm_write_cache(const struct qgemm_context *context,
                               const struct qgemm_input *rows,
                               uint32_t format,
                               void *blocks,
                               size_t size);

// Makes a context. `config` may be NULL.
qgemm_status qgemm_context_new(const struct qgemm_config *config, struct qgemm_context **out);

// Frees a context, which may be NULL.
void qgemm_context_free(struct qgemm_context *context);

// Tells what a product of `m` rows with these weights would run on.
qgemm_status qgemm_context_plan(const struct qgemm_context *context,
                                size_t m,
                                const struct qgemm_weights *weights,
                                struct qgemm_plan *out);

// As `qgemm_matmul_experts`. If some experts are absent, Y gets the share of the others.
qgemm_status qgemm_matmul_mixture(const struct qgemm_context *context,
                                  const struct qgemm_input *x,
                                  const struct qgemm_mixture *mixture,
                                  const struct qgemm_routing *routing,
                                  const struct qgemm_output *y,
                                  const struct qgemm_options *options);

// Writes `x * weights^T` to `y`. `options` may be NULL.
qgemm_status qgemm_matmul(const struct qgemm_context *context,
                          const struct qgemm_input *x,
                          const struct qgemm_weights *weights,
                          const struct qgemm_output *y,
                          const struct qgemm_options *options);

// Multiplies one X by several matrices, such as those of Q, K and V. X is quantized once, and the
// threads share all the work.
qgemm_status qgemm_matmul_many(const struct qgemm_context *context,
                               const struct qgemm_input *x,
                               const struct qgemm_target *targets,
                               size_t count);

// `qgemm_matmul_many` with static quantization. `calibration` may be NULL.
qgemm_status qgemm_matmul_calibrated(const struct qgemm_context *context,
                                     const struct qgemm_input *x,
                                     const struct qgemm_calibration *calibration,
                                     const struct qgemm_target *targets,
                                     size_t count);

// A mixture of experts: multiplies each slot by the matrix of the stack `experts` that it names.
// X has a row for each token, or one for each slot. `options` may be NULL.
qgemm_status qgemm_matmul_experts(const struct qgemm_context *context,
                                  const struct qgemm_input *x,
                                  const struct qgemm_weights *experts,
                                  const struct qgemm_routing *routing,
                                  const struct qgemm_output *y,
                                  const struct qgemm_options *options);

// `qgemm_matmul_experts` with static quantization. `calibration` may be NULL.
qgemm_status qgemm_matmul_experts_calibrated(const struct qgemm_context *context,
                                             const struct qgemm_input *x,
                                             const struct qgemm_calibration *calibration,
                                             const struct qgemm_weights *experts,
                                             const struct qgemm_routing *routing,
                                             const struct qgemm_output *y,
                                             const struct qgemm_options *options);

// Opens a range on this thread, for a recorder and for VTune. `name` may be NULL.
void qgemm_range_push(const char *name);

// Closes this thread's innermost range, if it has one.
void qgemm_range_pop(void);

// Marks this instant on this thread. `name` may be NULL.
void qgemm_mark(const char *name);

// Starts recording, into buffers of a fixed size. What does not fit is dropped and counted.
qgemm_status qgemm_recorder_new(struct qgemm_recorder **out);

// Takes what has been recorded so far, which makes room for more.
qgemm_status qgemm_recorder_take(const struct qgemm_recorder *recorder,
                                 struct qgemm_recording **out);

// Stops and frees a recorder, which may be NULL.
void qgemm_recorder_free(struct qgemm_recorder *recorder);

// Tables of where the time went, for people to read, in UTF-8. They last as long as the
// recording. For NULL they are empty.
const char *qgemm_recording_summary(const struct qgemm_recording *recording);

// Writes a file in Chrome's trace format, which Perfetto opens.
qgemm_status qgemm_recording_write_chrome_trace(const struct qgemm_recording *recording,
                                                const char *path);

// Frees a recording, which may be NULL.
void qgemm_recording_free(struct qgemm_recording *recording);

// Why this thread's last failed call failed, in UTF-8. It is never NULL, and lasts until the
// thread's next failure.
const char *qgemm_last_error(void);

// Tells the bytes of `n` rows of `k` weights in a `QGEMM_FORMAT_`.
qgemm_status qgemm_format_size(uint32_t format, size_t n, size_t k, size_t *out);

// Rounds N x K floats to any format but IQ1 to IQ3. `size` must be what `qgemm_format_size` tells.
qgemm_status qgemm_quantize(uint32_t format,
                            const struct qgemm_input *values,
                            void *blocks,
                            size_t size);

// Decodes `size` bytes of a format into N x K floats.
qgemm_status qgemm_dequantize(uint32_t format,
                              const void *blocks,
                              size_t size,
                              const struct qgemm_output *values);

// Packs `n` rows of `k` weights in a `QGEMM_FORMAT_`. GGUF's dimensions `[a, b]` are `k` and `n`.
// The `size` bytes of `blocks` may have any alignment, and are copied. `shard` may be NULL.
// It runs on the calling thread.
qgemm_status qgemm_weights_from_blocks(uint32_t format,
                                       const void *blocks,
                                       size_t size,
                                       size_t n,
                                       size_t k,
                                       const struct qgemm_shard *shard,
                                       struct qgemm_weights **out);

// As `qgemm_weights_from_blocks`, on the threads of `context`. Only a single matrix can have a `shard`.
qgemm_status qgemm_pack_blocks(const struct qgemm_context *context,
                               const struct qgemm_blocks *blocks,
                               const struct qgemm_shard *shard,
                               struct qgemm_weights **out);

// Uses blocks where they lie, such as in a mapped file. They must stay there, unchanged, until the
// handle is freed. Products have the same bits as with packed weights, but with few rows are slower.
qgemm_status qgemm_borrow_blocks(const struct qgemm_blocks *blocks,
                                 struct qgemm_weights **out);

// Stacks `count` weights of one shape, as the experts of a mixture. If it succeeds, they have been
// moved into `out`, and their handles are freed.
qgemm_status qgemm_weights_stack(struct qgemm_weights *const *parts,
                                 size_t count,
                                 struct qgemm_weights **out);

// Frees weights, which may be NULL.
void qgemm_weights_free(struct qgemm_weights *weights);

// Tells their size.
qgemm_status qgemm_weights_shape(const struct qgemm_weights *weights, struct qgemm_shape *out);

// Writes the `k` floats of one row of a matrix. So a tied embedding needs no copy of its own.
qgemm_status qgemm_weights_read_row(const struct qgemm_weights *weights,
                                    size_t row,
                                    float *out,
                                    size_t k);

// Writes the `size` bytes that `qgemm_weights_from_blocks` packed, of one matrix.
qgemm_status qgemm_weights_read_blocks(const struct qgemm_weights *weights,
                                       void *blocks,
                                       size_t size);

// Packs one layer of a checkpoint. Its tensors are copied, on the calling thread. `shard` may be NULL.
qgemm_status qgemm_weights_from_woq(const struct qgemm_woq_layer *layer,
                                    const struct qgemm_shard *shard,
                                    struct qgemm_weights **out);

// As `qgemm_weights_from_woq`, on the threads of `context`.
qgemm_status qgemm_pack_woq(const struct qgemm_context *context,
                            const struct qgemm_woq_layer *layer,
                            const struct qgemm_shard *shard,
                            struct qgemm_weights **out);

// As `qgemm_pack_woq`.
qgemm_status qgemm_pack_bitsandbytes(const struct qgemm_context *context,
                                     const struct qgemm_bitsandbytes_layer *layer,
                                     const struct qgemm_shard *shard,
                                     struct qgemm_weights **out);

// As `qgemm_pack_woq`.
qgemm_status qgemm_pack_minifloats(const struct qgemm_context *context,
                                   const struct qgemm_minifloat_layer *layer,
                                   const struct qgemm_shard *shard,
                                   struct qgemm_weights **out);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* QGEMM_H */
