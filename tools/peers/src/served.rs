//! ONNX Runtime, OpenVINO and PyTorch, each in a process of its own that `serve_peer.py` starts.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use bench_kit::attention::Attention;
use bench_kit::data::Sample;
use bench_kit::kind::{Extras, Kind};
use bench_kit::workload::Workload;
use qgemm::{Format, Precision, f16};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::compare::Rival;

pub const NAMES: [&str; 2] = ["onnxruntime", "openvino"];

/// Each copy of the weights is a node of one graph, and thousands take minutes to compile.
const MOST_COPIES: usize = 2048;

pub struct Served {
    name: &'static str,
    child: Child,
    pipes: RefCell<(ChildStdin, BufReader<ChildStdout>)>,
    /// Where weights, X and Y change hands.
    folder: TempDir,
}

/// Whether these peers have such weights.
pub fn takes(kind: Kind) -> bool {
    match kind {
        Kind::Blocks(format) => matches!(format, Format::Bf16 | Format::F16),
        Kind::Groups(scheme, Extras { act_order, .. }) => {
            !act_order
                && ["int4", "int8", "nf4"].iter().any(|name| scheme.to_string().starts_with(name))
        }
    }
}

impl Served {
    pub fn start(name: &'static str) -> Result<Self> {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/serve_peer.py");
        let mut command = Command::new("python3");
        command.args([script, name]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().context("cannot start python3")?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
        let pipes = RefCell::new((input, BufReader::new(output)));
        let served = Self { name, child, pipes, folder: TempDir::new()? };
        eprintln!("{name} {}", served.reply()?["version"].as_str().unwrap_or_default());
        Ok(served)
    }

    pub fn load(
        &self,
        sample: &Sample,
        workload: &Workload<'_>,
        precision: Precision,
        threads: usize,
    ) -> Result<()> {
        let source = workload.source;
        ensure!(
            workload.copies() <= MOST_COPIES,
            "this peer cannot time so small a matrix cold: use a suite other than `headline`"
        );
        let (group, Extras { asymmetric, f32_scales, .. }) = match source.kind {
            Kind::Blocks(_) => (0, Extras::default()),
            Kind::Groups(scheme, extras) => (scheme.group_size().unwrap_or(source.k), extras),
        };
        let halves = sample.scales.as_chunks().0.iter().map(|&bytes| f16::from_le_bytes(bytes));
        let widened = to_bytes(halves.map(f32::from));
        self.put("scales.bin", if f32_scales { &sample.scales } else { &widened })?;
        self.put("codes.bin", &sample.codes)?;
        self.put("zeros.bin", &sample.zero_points)?;
        let request = json!({
            "command": "load", "folder": self.folder.path(), "n": source.n, "k": source.k,
            "codes": source.kind.to_string().split('-').next(), "group": group,
            "asymmetric": asymmetric, "copies": workload.copies(),
            "precision": precision.to_string(), "threads": threads,
        });
        self.ask(&request).map(drop)
    }

    /// Each setting that could be the peer's fastest for the `m` rows of `x`.
    pub fn rivals(&self, x: &[f32], m: usize) -> Result<Vec<Rival<'_>>> {
        self.put("x.bin", &to_bytes(x.iter().copied()))?;
        self.rivals_for(&json!({ "command": "product", "m": m }))
    }

    /// The same for an attention. The peer gets the values that the cache stores.
    pub fn attention_rivals(
        &self,
        Attention { q, k, v, .. }: &Attention,
        threads: usize,
    ) -> Result<Vec<Rival<'_>>> {
        for (name, values) in
            [("q.bin", &q.values), ("k.bin", &k.dequantized()?), ("v.bin", &v.dequantized()?)]
        {
            self.put(name, &to_bytes(values.iter().copied()))?;
        }
        let ([m, heads, size], [depth, kv_heads, _]) = (q.shape, k.shape);
        self.rivals_for(&json!({
            "command": "attention", "folder": self.folder.path(), "m": m, "depth": depth, "heads": heads,
            "kv_heads": kv_heads, "size": size, "copies": k.copies, "threads": threads,
        }))
    }

    fn rivals_for(&self, request: &Value) -> Result<Vec<Rival<'_>>> {
        let reply = self.ask(request)?;
        let paths: Vec<String> = serde_json::from_value(reply["paths"].clone())?;
        let rival = |(index, path)| {
            let bytes = std::fs::read(self.folder.path().join(format!("y-{index}.bin")))?;
            let request = json!({ "command": "sample", "path": index });
            let sample = move || self.ask(&request).expect("it has just run this product");
            Ok(Rival {
                name: format!("{} {path}", self.name),
                y: bytes.as_chunks().0.iter().map(|&word| f32::from_le_bytes(word)).collect(),
                contender: Box::new(move || sample()["seconds"].as_f64().expect("it gives a time")),
            })
        };
        paths.into_iter().enumerate().map(rival).collect()
    }

    fn put(&self, name: &str, bytes: &[u8]) -> Result<()> {
        Ok(std::fs::write(self.folder.path().join(name), bytes)?)
    }

    fn ask(&self, request: &Value) -> Result<Value> {
        self.pipes.borrow_mut().0.write_all(format!("{request}\n").as_bytes())?;
        self.reply()
    }

    fn reply(&self) -> Result<Value> {
        let mut line = String::new();
        ensure!(self.pipes.borrow_mut().1.read_line(&mut line)? > 0, "{} has stopped", self.name);
        let reply: Value = line.parse()?;
        if let Some(error) = reply["error"].as_str() {
            bail!("{}: {error}", self.name);
        }
        Ok(reply)
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn to_bytes(values: impl Iterator<Item = f32>) -> Vec<u8> {
    values.flat_map(f32::to_le_bytes).collect()
}
