//! Times opening a checkpoint of 100,000 tensors: `cargo bench -p qgemm-models`.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::Instant;

use qgemm_models::Model;
use serde_json::{Map, json};

const SHARDS: usize = 50;
const LAYERS_IN_SHARD: usize = 500;

/// The experts of a large mixture, in GPTQ. Their bytes are holes in the files.
fn write_checkpoint(folder: &Path) -> std::io::Result<()> {
    let parts = [
        ("qweight", "I32", [256, 768], 4),
        ("qzeros", "I32", [16, 96], 4),
        ("scales", "F16", [16, 768], 2),
        ("g_idx", "I32", [1, 2048], 4),
    ];
    let mut places = Map::new();
    for shard in 0..SHARDS {
        let name = format!("model-{:05}-of-{SHARDS:05}.safetensors", shard + 1);
        let (mut header, mut end) = (Map::new(), 0);
        for expert in 0..LAYERS_IN_SHARD {
            for (part, dtype, shape, size) in parts {
                let tensor = format!("model.layers.{shard}.mlp.experts.{expert}.up_proj.{part}");
                let offsets = [end, end + shape[0] * shape[1] * size];
                places.insert(tensor.clone(), json!(name));
                header.insert(
                    tensor,
                    json!({ "dtype": dtype, "shape": shape, "data_offsets": offsets }),
                );
                end = offsets[1];
            }
        }
        let (header, mut file) = (json!(header).to_string(), File::create(folder.join(name))?);
        file.write_all(&[&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat())?;
        file.set_len(8 + header.len() as u64 + end)?;
    }
    fs::write(
        folder.join("model.safetensors.index.json"),
        json!({ "weight_map": places }).to_string(),
    )?;
    let settings = json!({ "quant_method": "gptq", "bits": 4, "group_size": 128 });
    fs::write(folder.join("config.json"), json!({ "quantization_config": settings }).to_string())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    write_checkpoint(folder.path())?;
    let mut seconds = Vec::new();
    for _ in 0..9 {
        let start = Instant::now();
        let model = Model::open(&folder)?;
        seconds.push(start.elapsed().as_secs_f64());
        assert_eq!(model.layers().len(), SHARDS * LAYERS_IN_SHARD);
    }
    seconds.sort_by(f64::total_cmp);
    println!(
        "Opened {} tensors in {:.3} s, the median of 9.",
        4 * SHARDS * LAYERS_IN_SHARD,
        seconds[4]
    );
    Ok(())
}
