//! The vector packers against the plain ones, and borrowed weights beside packed ones.

mod common;

use fastrand::Rng;
use qgemm::woq::{Dtype, GptqZeros, Layer, Scheme, Tensor};
use qgemm::{
    Backend, Error, Format, Gemm, MatMut, MatRef, MatmulOptions, PackedWeights, RayonExecutor,
    Shard, Weights, f16,
};

use common::{Case, Kind, Source, assert_same_bits, native_backends, on_every_cpu, serial};

/// The scalar back end on the caller, and then each other one on three threads.
fn packers() -> (Gemm, Vec<Gemm>) {
    let threads = Gemm::builder().executor(RayonExecutor::with_threads(3).unwrap());
    let on = |backend| threads.clone().backend(backend).build().unwrap();
    let backends = [Backend::Scalar].into_iter().chain(native_backends());
    (common::reference(qgemm::Precision::Int8), backends.map(on).collect())
}

fn bytes(weights: &PackedWeights) -> &[u8] {
    let range = weights.as_ptr_range();
    // SAFETY: the range is that of live weights, which never change.
    unsafe { std::slice::from_raw_parts(range.start, range.end.addr() - range.start.addr()) }
}

fn noise(len: usize, rng: &mut Rng) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}

#[test]
fn any_bytes_pack_to_the_same_panels_on_every_back_end() {
    let ((plain, others), rng) = (packers(), &mut Rng::with_seed(0));
    for &format in Format::ALL {
        let (n, k) = (272, 1536);
        let blocks = noise(format.byte_len(n, k).unwrap(), rng);
        for shard in [Shard::N(0..n), Shard::N(3..35), Shard::K(256..1024)] {
            let pack =
                |gemm: &Gemm| gemm.pack_blocks(format, &blocks, n, k, Some(shard.clone())).unwrap();
            let expected = pack(&plain);
            // The sums of rows come first, and any NaN will do for them.
            let sums = 4 * expected.n();
            for gemm in &others {
                assert!(
                    bytes(&pack(gemm))[sums..] == bytes(&expected)[sums..],
                    "{format}, {shard:?}"
                );
            }
        }
    }
}

#[test]
fn edges_of_any_size_read_back() {
    let ((_, gemms), rng) = (packers(), &mut Rng::with_seed(0));
    for &format in Format::ALL {
        for _ in 0..20 {
            let (n, k) = (rng.usize(1..40), rng.usize(1..700).next_multiple_of(format.block_len()));
            let blocks = noise(format.byte_len(n, k).unwrap(), rng);
            let borrowed = Weights::borrow_blocks(format, &blocks, n, k).unwrap();
            let packed =
                gemms.iter().map(|gemm| gemm.pack_blocks(format, &blocks, n, k, None).unwrap());
            let expected = &common::dequantize(format, &blocks, n, k)[(n - 1) * k..];
            for weights in packed.collect::<Vec<_>>().iter().chain([&borrowed]) {
                let (mut back, mut row) = (vec![0; blocks.len()], vec![0.0; k]);
                weights
                    .read_blocks(&mut back)
                    .and_then(|()| weights.read_row(n - 1, &mut row))
                    .unwrap();
                assert!(back == blocks, "{weights:?}");
                assert_same_bits(&row, expected, format_args!("{weights:?}"));
            }
        }
    }
}

fn assert_packs_alike(layer: &Layer<'_>, (plain, others): &(Gemm, Vec<Gemm>)) {
    let mut shards = vec![Shard::N(0..layer.n()), Shard::N(5..37), Shard::N(8..40)];
    shards.extend(Some(Shard::K(768..1536)).filter(|_| layer.scheme().group_size() == Some(128)));
    let mut expected = vec![0.0; layer.n() * layer.k()];
    layer.dequantize(MatMut::new(&mut expected, layer.n(), layer.k()).unwrap()).unwrap();
    for shard in shards {
        let pack = |gemm: &Gemm| gemm.pack_woq(layer, Some(shard.clone())).unwrap();
        let weights = pack(plain);
        assert!(
            others.iter().all(|gemm| bytes(&pack(gemm)) == bytes(&weights)),
            "{layer:?}, {shard:?}"
        );
        if let Shard::N(rows) = shard {
            let mut row = vec![0.0; layer.k()];
            weights.read_row(9, &mut row).unwrap();
            assert_eq!(row, expected[(rows.start + 9) * layer.k()..][..layer.k()], "{layer:?}");
        }
    }
}

#[test]
fn groups_pack_to_the_same_panels_on_every_back_end() {
    let (packers, rng, n, k) = (packers(), &mut Rng::with_seed(0), 560, 1536);
    for kind in Kind::all().into_iter().filter(|kind| matches!(kind, Kind::Groups(_))) {
        let Source::Groups(groups) = kind.random(48, kind.k(k), rng) else { unreachable!() };
        groups.with_layer(48, kind.k(k), |layer| assert_packs_alike(&layer, &packers));
    }
    for (bits, size) in [(4, 128), (4, 32), (8, 128)] {
        let scheme = Scheme::int(bits).unwrap().with_group_size(size).unwrap();
        let (codes, zeros) = (noise(n * k * bits / 8, rng), noise(k / size * n * bits / 8, rng));
        let scales: Vec<_> = (0..k / size * n).map(|_| f16::from_f32(rng.f32())).collect();
        for way in [GptqZeros::Plain, GptqZeros::Borrow, GptqZeros::Wrap] {
            let codes = Tensor::new(Dtype::I32, &[k * bits / 32, n], &codes);
            let scales = Tensor::new(Dtype::F16, &[k / size, n], bytemuck::cast_slice(&scales));
            let zeros = Tensor::new(Dtype::I32, &[k / size, n * bits / 32], &zeros);
            assert_packs_alike(
                &Layer::gptq(scheme, way, codes, scales, zeros, None).unwrap(),
                &packers,
            );
        }
    }
}

#[test]
fn a_large_borrowed_product_with_a_gate_equals_a_packed_one_on_every_cpu() {
    for (format, shape) in [
        (Format::Q4K, [70, 700, 512]),
        (Format::Iq3Xxs, [1, 1500, 512]),
        (Format::Q8_0, [600, 150, 288]),
    ] {
        let (case, [m, n, k]) = (Case::random(format, shape, 0), shape);
        let blocks = case.blocks();
        let borrowed = Weights::borrow_blocks(format, &blocks, n, k).unwrap();
        let run = |gemm: &Gemm, up, gate| {
            let (x, mut y) = (MatRef::new(&case.x, m, k).unwrap(), vec![0.0; m * n]);
            let options = MatmulOptions::new().gate(gate);
            gemm.matmul_with(x, up, MatMut::new(&mut y, m, n).unwrap(), options).unwrap();
            y
        };
        let expected = run(&serial(), &case.weights, &case.weights);
        on_every_cpu(|cpu| {
            assert_same_bits(&run(&cpu.on_threads(3), &borrowed, &case.weights), &expected, format);
            assert_same_bits(&run(&cpu.serial(), &case.weights, &borrowed), &expected, format);
        });
    }
}

#[test]
fn borrowing_checks_its_arguments_and_takes_empty_matrices() {
    assert!(matches!(
        Weights::borrow_blocks(Format::Q4_0, &[0; 17], 1, 32),
        Err(Error::Length { .. })
    ));
    assert!(matches!(
        Weights::borrow_blocks(Format::Q4_0, &[], 1, 31),
        Err(Error::PartialBlock { .. })
    ));
    let (weights, mut y) = (Weights::borrow_blocks(Format::Q4_0, &[], 2, 0).unwrap(), [7.0_f32; 2]);
    serial()
        .matmul(
            MatRef::<f32>::new(&[], 1, 0).unwrap(),
            &weights,
            MatMut::new(&mut y, 1, 2).unwrap(),
        )
        .unwrap();
    assert_eq!(y, [0.0; 2]);
}
