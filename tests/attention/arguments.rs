//! Bad arguments give an error that names them, and leave Y alone.

use qgemm::{AttentionOptions, Error, Format, Heads, MatMut};

use crate::common::serial;

fn zeros(shape: [usize; 4]) -> Heads<'static> {
    Heads::with_strides(&[0.0; 64], shape, [0; 3]).unwrap()
}

#[test]
fn shapes_and_options_that_disagree_are_refused() {
    let (q, k, plain, gemm) = ([2, 3, 6, 8], [2, 5, 2, 8], AttentionOptions::new(), serial());
    let blocks =
        Heads::from_blocks_with_strides(Format::Q8_0, &[0; 34], [1, 3, 1, 32], [0; 3]).unwrap();
    for (named, [q, k, v], options) in [
        ("`k` has 4 heads", [q, [2, 5, 4, 8], [2, 5, 4, 8]], plain),
        ("`k` has 0 heads", [q, [2, 5, 0, 8], [2, 5, 0, 8]], plain),
        ("`k` has 1 sequences", [q, [1, 5, 2, 8], k], plain),
        ("`k` has 16 values", [q, [2, 5, 2, 16], k], plain),
        ("`k` has no values", [[2, 3, 6, 0], [2, 5, 2, 0], k], plain),
        ("`v` has 4 tokens", [q, k, [2, 4, 2, 8]], plain),
        ("`v` has 1 heads", [q, k, [2, 5, 1, 8]], plain),
        ("`v` has 1 sequences", [q, k, [1, 5, 2, 8]], plain),
        ("`y` has 48 columns", [q, k, [2, 5, 2, 16]], plain),
        ("`y` has 6 rows", [[2, 4, 6, 8], k, k], plain),
        ("`scale`", [q, k, k], plain.scale(f32::NAN)),
        ("`soft_cap`", [q, k, k], plain.soft_cap(0.0)),
        ("`soft_cap`", [q, k, k], plain.soft_cap(1e9)),
        ("`window`", [q, k, k], plain.window(0)),
        ("`sinks` has inf", [q, k, k], plain.sinks(&[f32::INFINITY; 6])),
        ("`slopes` has length", [q, k, k], plain.slopes(&[1.0; 2])),
        ("`slopes` has inf", [q, k, k], plain.slopes(&[f32::INFINITY; 6])),
        ("`sinks`", [q, k, k], plain.sinks(&[1.0; 7])),
        ("`lengths` has length", [q, k, k], plain.lengths(&[5])),
        ("`lengths` has 6", [q, k, k], plain.lengths(&[5, 6])),
        ("`mask` has 2 tokens", [q, k, k], plain.mask(zeros([1, 2, 1, 5]))),
        ("`mask` has 4 values", [q, k, k], plain.mask(zeros([1, 3, 1, 4]))),
        ("`mask` has 4 heads", [q, k, k], plain.mask(zeros([1, 3, 4, 5]))),
        ("`mask` has 0 sequences", [q, k, k], plain.mask(zeros([0, 3, 1, 5]))),
        ("`mask` is q8_0", [q, k, k], plain.mask(blocks)),
    ] {
        let mut y = [7.0; 6 * 48];
        let error = gemm
            .attention(zeros(q), zeros(k), zeros(v), MatMut::new(&mut y, 6, 48).unwrap(), options)
            .unwrap_err();
        assert!(error.to_string().contains(named) && y == [7.0; _], "{error}, not {named}");
    }

    let mut y = [7.0; 6 * 48];
    let error = gemm.matmul_heads(zeros(q), zeros(k), 1.0, MatMut::new(&mut y, 6, 48).unwrap());
    assert!(matches!(error, Err(Error::Shape { argument: "a", .. })));
    let error =
        gemm.matmul_heads_transposed(zeros(q), zeros(k), 1.0, MatMut::new(&mut y, 6, 48).unwrap());
    assert!(matches!(error, Err(Error::Shape { argument: "y", .. })) && y == [7.0; _]);
    let nothing = MatMut::<f32>::new(&mut [], 0, 48).unwrap();
    gemm.attention(zeros([2, 0, 6, 8]), zeros(k), zeros(k), nothing, plain.causal()).unwrap();
}

#[test]
fn heads_must_lie_inside_their_slice() {
    assert!(matches!(
        Heads::new(&[0.0; 47], [1, 2, 3, 8]),
        Err(Error::Length { expected: 48, .. })
    ));
    assert!(matches!(
        Heads::with_strides(&[0.0; 47], [1, 2, 3, 8], [0, 8, 16]),
        Err(Error::Length { expected: 48, .. })
    ));
    assert!(matches!(
        Heads::with_strides(&[0.0; 8], [1, 3, 1, 8], [0, usize::MAX, 0]),
        Err(Error::TooLarge { .. })
    ));
    assert!(matches!(
        Heads::with_strides(&[0.0; 8], [1, usize::MAX, 2, 8], [0; 3]),
        Err(Error::TooLarge { .. })
    ));
    assert!(matches!(
        Heads::from_blocks(Format::Q8_0, &[0; 34], [1, 1, 1, 40]),
        Err(Error::PartialBlock { .. })
    ));
    assert!(matches!(
        Heads::from_blocks(Format::Q4K, &[0; 144], [1, 1, 1, 256]),
        Err(Error::Unsupported { .. })
    ));
    // An axis of one may have any stride.
    let (one, mut y) =
        (Heads::with_strides(&[2.0; 8], [1, 1, 1, 8], [usize::MAX; 3]).unwrap(), [0.0; 8]);
    serial()
        .attention(one, one, one, MatMut::new(&mut y, 1, 8).unwrap(), AttentionOptions::new())
        .unwrap();
    assert_eq!(y, [2.0; 8]);
}
