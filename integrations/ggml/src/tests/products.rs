//! Products against loops over ggml's definitions, on integers that nothing rounds.

use std::sync::Arc;

use bytemuck::cast_slice;
use fastrand::Rng;
use qgemm::{Format, MatRef, SerialExecutor};

use super::{OPS, get, node, packed_buffer, placed, set, tensor};
use crate::abi::{Buffer, TYPE_I32, Tensor};
use crate::compute::{Computer, can_join};
use crate::support::Product;

const N: usize = 5;
const K: usize = 64;

/// A tensor, and the values of its rows.
struct Operand {
    tensor: Tensor,
    rows: Vec<Vec<f32>>,
}

/// Hands out places in one buffer.
struct Arena {
    buffer: Box<Buffer>,
    used: usize,
    rng: Rng,
}

impl Arena {
    fn new(seed: u64) -> Self {
        Self { buffer: Box::new(packed_buffer(4 << 20)), used: 0, rng: Rng::with_seed(seed) }
    }

    fn place(&mut self, tensor: Tensor) -> Tensor {
        self.used += 256 << 10;
        placed(tensor, &self.buffer, self.used)
    }

    /// Its outer dimensions are in a random order in memory, and may have any padding. Each block
    /// holds a 127, so its scale is one.
    fn operand(&mut self, format: Format, sizes: [usize; 4]) -> Operand {
        let (mut tensor, mut axes) = (self.place(tensor(format, sizes)), [1, 2, 3]);
        if self.rng.bool() {
            self.rng.shuffle(&mut axes);
        }
        let (mut stride, padding) = (tensor.strides[1], [0, 0, 1, 8][self.rng.usize(..4)]);
        for axis in axes {
            tensor.strides[axis] = stride + padding;
            stride = tensor.strides[axis] * sizes[axis];
        }
        let rows = (0..sizes[1] * sizes[2] * sizes[3]).map(|row| {
            let value = |place| if place % 32 == 0 { 127.0 } else { self.rng.i8(-9..9).into() };
            let values: Vec<f32> = (0..K).map(value).collect();
            let indices = [row % sizes[1], row / sizes[1] % sizes[2], row / sizes[1] / sizes[2]];
            let offset = indices.iter().zip(&tensor.strides[1..]).map(|(a, b)| a * b).sum();
            set(&tensor, &format.quantize(MatRef::new(&values, 1, K).unwrap()).unwrap(), offset);
            values
        });
        Operand { rows: rows.collect(), tensor }
    }

    fn float_format(&mut self) -> Format {
        [Format::F32, Format::F16, Format::Bf16][self.rng.usize(..3)]
    }
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn compute(nodes: &[&Tensor]) -> anyhow::Result<Vec<Vec<f32>>> {
    let products: Vec<_> = nodes.iter().map(|node| Product::of(OPS, node).unwrap()).collect();
    assert_eq!(products.chunk_by(can_join).count(), 1);
    // SAFETY: every tensor has a place of its own in a live buffer.
    unsafe { Computer::new(Arc::new(SerialExecutor))?.run(&products)? };
    let bytes = nodes.iter().map(|node| get(node, 0, 4 * node.sizes.iter().product::<usize>()));
    Ok(bytes
        .map(|bytes| bytes.as_chunks().0.iter().copied().map(f32::from_ne_bytes).collect())
        .collect())
}

#[test]
fn batches_are_broadcast_whatever_their_strides() {
    for seed in 0..300 {
        let mut arena = Arena::new(seed);
        let [m, inner, outer, times_inner, times_outer] = [(); 5].map(|()| arena.rng.usize(1..4));
        let (batches, format) = ([inner * times_inner, outer * times_outer], arena.float_format());
        let x = arena.operand(format, [K, m, batches[0], batches[1]]);
        let weights =
            [Format::Q8_0, Format::F16].map(|format| arena.operand(format, [K, N, inner, outer]));
        let sizes = [N, m, batches[0], batches[1]];
        let nodes = weights
            .each_ref()
            .map(|w| arena.place(node(OPS.mul_mat, sizes, &[&w.tensor, &x.tensor])));
        for (y, weights) in compute(&nodes.each_ref()).unwrap().iter().zip(&weights) {
            for (index, &value) in y.iter().enumerate() {
                let (row, batch) = (index / N, index / N / m);
                let matrix =
                    batch / batches[0] / times_outer * inner + batch % batches[0] / times_inner;
                assert_eq!(
                    value,
                    dot(&x.rows[row], &weights.rows[matrix * N + index % N]),
                    "seed {seed}"
                );
            }
        }
    }
}

#[test]
fn slots_go_to_their_experts_or_to_none() {
    for seed in 0..300 {
        let mut arena = Arena::new(seed);
        let (tokens, x_rows, format) =
            (arena.rng.usize(1..5), 1 << arena.rng.usize(..3), arena.float_format());
        let (x, experts) = (
            arena.operand(format, [K, x_rows, tokens, 1]),
            arena.operand(Format::Q8_0, [K, N, 3, 1]),
        );
        // The first four of six, as a router's top-k leaves them.
        let ids: Vec<i32> = (0..6 * tokens).map(|_| arena.rng.i32(-(seed as i32 % 2)..3)).collect();
        let all = arena.place(Tensor { kind: TYPE_I32, ..tensor(Format::F32, [6, tokens, 1, 1]) });
        set(&all, cast_slice(&ids), 0);
        let used = Tensor { sizes: [4, tokens, 1, 1], ..all };
        let y = arena.place(node(
            OPS.mul_mat_id,
            [N, 4, tokens, 1],
            &[&experts.tensor, &x.tensor, &used],
        ));
        set(&y, &vec![0xff; 4 * N * 4 * tokens], 0);
        for (index, &value) in compute(&[&y]).unwrap()[0].iter().enumerate() {
            let (token, slot) = (index / N / 4, index / N % 4);
            let expected = usize::try_from(ids[token * 6 + slot]).map_or(0.0, |id| {
                dot(&x.rows[token * x_rows + slot % x_rows], &experts.rows[id * N + index % N])
            });
            assert_eq!(value, expected, "seed {seed}");
        }
        set(&all, cast_slice(&[3]), 0);
        assert!(format!("{:#}", compute(&[&y]).unwrap_err()).contains("expert 3"));
    }
}

#[test]
fn a_graph_can_forbid_rounding_x() {
    let mut arena = Arena::new(0);
    let (weights, x) =
        (arena.operand(Format::Q8_0, [K, 1, 1, 1]), arena.place(tensor(Format::F32, [K, 1, 1, 1])));
    let values: Vec<f32> = (0..K).map(|place| if place % 32 == 0 { 127.0 } else { 0.25 }).collect();
    set(&x, cast_slice(&values), 0);
    let mut y = arena.place(node(OPS.mul_mat, [1; 4], &[&weights.tensor, &x]));
    assert_eq!(compute(&[&y]).unwrap(), [[2.0 * 127.0 * 127.0]]);
    y.op_params[3] = 15;
    assert_eq!(compute(&[&y]).unwrap(), [[dot(&values, &weights.rows[0])]]);
}
