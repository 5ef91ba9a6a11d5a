//! What can be tested without ggml. `tools/scripts/compare_llama_cpp.py` runs the tests that need it.

mod products;
mod storage;

use std::ptr;
use std::sync::Mutex;

use qgemm::Format;

use crate::abi::{Buffer, FLAG_INPUT, Tensor, USAGE_WEIGHTS};
use crate::buffer::{CALLS, PACKED, PLAIN};
use crate::host::Ops;
use crate::store::Store;
use crate::support::supports;

const OPS: Ops = Ops { mul_mat: 1, mul_mat_id: 2, views: [3, 4, 5, 6] };

/// A dense tensor with no data.
fn tensor(format: Format, sizes: [usize; 4]) -> Tensor {
    let row = format.byte_len(1, sizes[0]).unwrap();
    let block = format.byte_len(1, format.block_len()).unwrap();
    let strides = [block, row, row * sizes[1], row * sizes[1] * sizes[2]];
    // SAFETY: it has only integers and raw pointers.
    Tensor { kind: format.ggml_type(), sizes, strides, ..unsafe { std::mem::zeroed() } }
}

/// An operation on `sources`, with no data.
fn node(op: i32, sizes: [usize; 4], sources: &[&Tensor]) -> Tensor {
    let sources =
        std::array::from_fn(|index| sources.get(index).map_or(ptr::null(), |&source| source));
    Tensor { op, sources, ..tensor(Format::F32, sizes) }
}

/// A buffer of weights, as ggml would make it.
fn packed_buffer(size: usize) -> Buffer {
    let context = Box::into_raw(Box::new(Mutex::new(Store::new(size).unwrap()))).cast();
    Buffer { calls: CALLS, kind: &PACKED, context, size, usage: USAGE_WEIGHTS }
}

fn placed(tensor: Tensor, buffer: &Buffer, offset: usize) -> Tensor {
    Tensor { buffer, data: CALLS.base.unwrap()(buffer).wrapping_add(offset), ..tensor }
}

fn set(tensor: &Tensor, bytes: &[u8], offset: usize) {
    // SAFETY: the length is that of the slice, and the store checks the offset.
    unsafe {
        CALLS.set.unwrap()(tensor.buffer().unwrap(), tensor, bytes.as_ptr(), offset, bytes.len())
    };
}

fn get(tensor: &Tensor, offset: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    // SAFETY: as in `set`.
    unsafe {
        CALLS.get.unwrap()(tensor.buffer().unwrap(), tensor, bytes.as_mut_ptr(), offset, len)
    };
    bytes
}

#[test]
fn only_products_with_weights_are_taken() {
    let (weights, x) =
        (|| tensor(Format::Q4_0, [64, 8, 1, 1]), || tensor(Format::F32, [64, 2, 1, 1]));
    let takes = |weights: Tensor, x: Tensor| {
        supports(OPS, &node(OPS.mul_mat, [8, 2, 1, 1], &[&weights, &x]))
    };
    let packed = packed_buffer(4096);
    let [lent, results] = [0, 64].map(|size| Buffer { kind: &PLAIN, size, ..packed });
    let foreign = Buffer { kind: ptr::null(), ..packed };
    for (buffer, is_taken) in [(&packed, true), (&lent, true), (&results, false), (&foreign, false)]
    {
        assert_eq!(takes(Tensor { buffer, ..weights() }, x()), is_taken);
    }
    assert!(takes(weights(), x()));
    assert!(!takes(Tensor { flags: FLAG_INPUT, ..weights() }, x()), "an input");
    assert!(!takes(Tensor { op: 9, ..weights() }, x()), "a result");
    assert!(!takes(Tensor { kind: 19, ..weights() }, x()), "IQ1_S");
    assert!(!takes(weights(), tensor(Format::Q8_0, [64, 2, 1, 1])), "quantized X");
    assert!(!takes(weights(), Tensor { strides: [8, 4, 512, 512], ..x() }), "transposed X");
    assert!(!supports(OPS, &node(9, [8, 2, 1, 1], &[&weights(), &x()])), "another operation");
    assert!(supports(OPS, &Tensor { buffer: &packed, op: OPS.views[0], ..x() }));
    assert!(!supports(OPS, &Tensor { buffer: &foreign, op: OPS.views[0], ..x() }));
}
