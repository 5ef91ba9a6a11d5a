//! `Gemm::write_cache`.

use fastrand::Rng;
use qgemm::{Element, Error, Format, Gemm, Heads, MatRef, bf16, f16};

use crate::common::{on_every_cpu, random_floats};

fn assert_as_quantize<T: Element>(gemm: &Gemm, format: Format, values: &[T], size: usize) {
    let rows = MatRef::with_stride(values, values.len() / 96, size, 96).unwrap();
    let mut blocks = vec![0xa5; format.byte_len(rows.rows(), size).unwrap()];
    let written = gemm.write_cache(rows, format, &mut blocks);
    assert!(written.is_ok() || blocks.iter().all(|&byte| byte == 0xa5));
    assert_eq!(written.map(|()| blocks), format.quantize(rows), "{format}");
}

#[test]
fn the_bytes_and_the_errors_are_those_of_quantize() {
    on_every_cpu(|cpu| {
        let (gemm, rng) = (cpu.serial(), &mut Rng::with_seed(0));
        for &format in Heads::FORMATS {
            // Halves and whole numbers up to 127 or 8 make ties, and equal extremes of both signs.
            let ties = |most: i32, rng: &mut Rng| {
                let value = |index| {
                    if index % 11 == 0 {
                        most * 2 * [1, -1][rng.usize(..2)]
                    } else {
                        rng.i32(-2 * most..2 * most)
                    }
                };
                (0..4 * 96).map(value).map(|halves| halves as f32 / 2.0).collect::<Vec<_>>()
            };
            let mut all = vec![ties(127, rng), ties(8, rng), vec![0.0; 96], vec![]];
            for factor in [1.0, 1e-6, 1e-31, 1e-42, 3e5, f32::NAN] {
                let mut values = random_floats(3 * 96, rng);
                values[96..].iter_mut().for_each(|value| *value *= factor);
                all.push(values);
            }
            for values in all {
                let size = if format.block_len() == 1 { rng.usize(1..=96) } else { 64 };
                assert_as_quantize(&gemm, format, &values, size);
                assert_as_quantize(
                    &gemm,
                    format,
                    &values.iter().map(|&value| f16::from_f32(value)).collect::<Vec<_>>(),
                    size,
                );
                assert_as_quantize(
                    &gemm,
                    format,
                    &values.iter().map(|&value| bf16::from_f32(value)).collect::<Vec<_>>(),
                    size,
                );
            }
        }
        let row = MatRef::new(&[0.0; 256], 1, 256).unwrap();
        assert!(matches!(
            gemm.write_cache(row, Format::Q4K, &mut [0; 144]),
            Err(Error::Unsupported { .. })
        ));
        assert!(matches!(
            gemm.write_cache(row, Format::F16, &mut [0; 511]),
            Err(Error::Length { .. })
        ));
    });
}
