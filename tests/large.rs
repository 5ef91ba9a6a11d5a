//! Offsets beyond 32 bits. Run with `cargo test --test large -- --ignored --test-threads 1`.

mod common;

use qgemm::{Format, Gemm, MatMut, MatRef, Precision, f16};

use common::{Case, assert_same_bits, reference};

#[test]
#[ignore = "needs 7 GB of memory"]
fn the_last_row_of_three_billion_weights_is_right() {
    let (format, n, k) = (Format::Q8_0, 262_144, 12_288);
    let last = Case::random(format, [17, 1, k], 0);
    let mut blocks = vec![0; format.byte_len(n - 1, k).unwrap()];
    blocks.extend(last.blocks());
    let mut case = Case::of_blocks(format, [17, n, k], last.x.clone(), blocks);
    let expected = last.run(&reference(Precision::Int8));
    for m in [17, 1] {
        case.m = m;
        case.x.truncate(m * k);
        for (row, expected) in case.run(&Gemm::new()).chunks(n).zip(&expected) {
            assert!(row[..n - 1].iter().all(|&value| value == 0.0));
            assert_same_bits(&row[n - 1..], &[*expected], m);
        }
    }
}

#[test]
#[ignore = "needs 5 GB of memory"]
fn the_last_row_of_two_billion_outputs_is_right() {
    let [m, n, k] = [32_770, 65_536, 32];
    let mut case = Case::random(Format::Q4_0, [m, n, k], 0);
    let mut y = vec![f16::NAN; m * n];
    let (x, out) = (MatRef::new(&case.x, m, k).unwrap(), MatMut::new(&mut y, m, n).unwrap());
    Gemm::new().matmul(x, &case.weights, out).unwrap();
    (case.m, case.x) = (1, case.x[(m - 1) * k..].to_vec());
    let expected = case.run(&reference(Precision::Int8)).into_iter().map(f16::from_f32);
    assert!(y[(m - 1) * n..].iter().copied().eq(expected));
}
