//! From a path to a product: `cargo run --release --example product -- MODEL LAYER`.

use qgemm::{Gemm, MatMut, MatRef};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, path, name] = &std::env::args().collect::<Vec<_>>()[..] else { Err("MODEL LAYER")? };
    let gemm = Gemm::new();
    let weights = qgemm_models::Model::open(path)?.layer(name)?.pack_on(&gemm)?;
    let (n, k) = (weights.n(), weights.k());
    let (x, mut y) = (vec![1.0_f32; k], vec![0.0_f32; n]);
    gemm.matmul(MatRef::new(&x, 1, k)?, &weights, MatMut::new(&mut y, 1, n)?)?;
    println!("{y:.2?}");
    Ok(())
}
