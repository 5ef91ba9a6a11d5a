//! Packing beside `memcpy`: from memory that is not in the cache, into pages that have been touched.

use std::cell::Cell;
use std::hint::black_box;

use bench_kit::data::Sample;
use bench_kit::kind::Kind;
use bench_kit::timing::{alternate, repeated};
use qgemm::unstable::{COLD_BYTES, pack_over};

const SHAPE: [usize; 2] = [4096, 4096];

fn main() {
    // `cargo test --benches` runs this too, without the flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let is_wanted = |kind: &Kind| wanted.is_empty() || wanted.contains(&kind.to_string());
    println!("| Weights | `memcpy`, GB/s | 1 thread | Share | 2 threads |\n|---|--:|--:|--:|--:|");
    let gemms = [1, 2].map(|threads| bench_kit::on_threads(threads).unwrap().build().unwrap());
    for kind in Kind::usual().into_iter().filter(is_wanted) {
        let first = Sample::new(kind, SHAPE[0], SHAPE[1]).unwrap();
        let (bytes, code_bytes) = (first.source().unwrap().bytes, first.codes.len());
        let samples = vec![first; COLD_BYTES.div_ceil(bytes)];
        let mut copies: Vec<_> = samples.iter().map(|sample| sample.codes.clone()).collect();
        // Contenders share it, or one would find in the cache what another has just read.
        let (turn, samples) = (Cell::new(0), &samples);
        let next_turn = || turn.replace((turn.get() + 1) % samples.len());
        let copy = repeated(|| {
            let turn = next_turn();
            black_box(&mut copies[turn]).copy_from_slice(&samples[turn].codes);
        });
        let [one, two] = gemms.each_ref().map(|gemm| {
            let mut all: Vec<_> =
                samples.iter().map(|sample| sample.source().unwrap().pack().ok()).collect();
            repeated(move || {
                let turn = next_turn();
                let (old, source) = (all[turn].take().unwrap(), samples[turn].source().unwrap());
                all[turn] = Some(pack_over(gemm, old, source.unpacked()).unwrap());
            })
        });
        let times = alternate(&mut [copy, one, two], 2.0);
        let [copy, one, two] = [(code_bytes, 0), (bytes, 1), (bytes, 2)]
            .map(|(bytes, at)| 1e-9 * bytes as f64 / times[at]);
        println!("| {kind} | {copy:.1} | {one:.1} | {:.0}% | {two:.1} |", 100.0 * one / copy);
    }
}
