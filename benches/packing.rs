//! Packing beside `memcpy`: from memory that is not in the cache, into pages that have been touched.

use std::cell::Cell;
use std::hint::black_box;

use bench_kit::data::Sample;
use bench_kit::kind::{Extras, Kind};
use bench_kit::source::Source;
use bench_kit::timing::{alternate, repeated};
use qgemm::unstable::{COLD_BYTES, pack_over};
use qgemm::woq::{Dtype, GptqZeros, Layer, Scheme, Tensor};

const N: usize = 4096;
const K: usize = 4096;
const GROUP: usize = 128;

/// The tensors of an int4 sample, as many as GPTQ's, read in its order.
fn as_gptq(sample: &Sample) -> Source<'_> {
    let (scheme, extras) = (
        Scheme::INT4.with_group_size(GROUP).unwrap(),
        Extras { asymmetric: true, ..Extras::default() },
    );
    let zeros = &sample.codes[..K / GROUP * N / 2];
    let layer = Layer::gptq(
        scheme,
        GptqZeros::Wrap,
        Tensor::new(Dtype::I32, &[K / 8, N], &sample.codes),
        Tensor::new(Dtype::F16, &[K / GROUP, N], &sample.scales),
        Tensor::new(Dtype::I32, &[K / GROUP, N / 8], zeros),
        None,
    );
    Source::from_layer(
        layer.unwrap(),
        extras,
        sample.codes.len() + sample.scales.len() + zeros.len(),
    )
}

fn compare(name: &str, kind: Kind, read: fn(&Sample) -> Source<'_>) {
    let first = Sample::new(kind, N, K).unwrap();
    let (bytes, code_bytes) = (read(&first).bytes, first.codes.len());
    let samples = &vec![first; COLD_BYTES.div_ceil(bytes)];
    // Contenders share it, or one would find in the cache what another has just read.
    let turn = Cell::new(0);
    let next_turn = || turn.replace((turn.get() + 1) % samples.len());
    let mut copies: Vec<_> = samples.iter().map(|sample| sample.codes.clone()).collect();
    let copy = repeated(|| {
        let turn = next_turn();
        black_box(&mut copies[turn]).copy_from_slice(&samples[turn].codes);
    });
    let [one, two] = [1, 2].map(|threads| {
        let gemm = bench_kit::on_threads(threads).unwrap().build().unwrap();
        let mut all: Vec<_> = samples.iter().map(|sample| read(sample).pack().ok()).collect();
        repeated(move || {
            let turn = next_turn();
            let (old, source) = (all[turn].take().unwrap(), read(&samples[turn]));
            all[turn] = Some(pack_over(&gemm, old, source.unpacked()).unwrap());
        })
    });
    let times = alternate(&mut [copy, one, two], 2.0);
    let [copy, one, two] = [(code_bytes, 0), (bytes, 1), (bytes, 2)]
        .map(|(bytes, at)| 1e-9 * bytes as f64 / times[at]);
    println!("| {name} | {copy:.1} | {one:.1} | {:.0}% | {two:.1} |", 100.0 * one / copy);
}

fn main() {
    // `cargo test --benches` runs this too, without the flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let is_wanted = |name: &str| wanted.is_empty() || wanted.iter().any(|word| word == name);
    println!("| Weights | `memcpy`, GB/s | 1 thread | Share | 2 threads |\n|---|--:|--:|--:|--:|");
    if is_wanted("gptq") {
        compare("gptq", Kind::groups(Scheme::INT4, GROUP, Extras::default()), as_gptq);
    }
    for kind in Kind::usual().into_iter().filter(|kind| is_wanted(&kind.to_string())) {
        compare(&kind.to_string(), kind, |sample| sample.source().unwrap());
    }
}
