//! Generates text with a Llama-architecture GGUF model, on qgemm or on candle's own kernels.

mod attention;
mod compare;
mod fetch;
mod file;
mod generate;
mod linear;
mod llama;
mod perplexity;
#[cfg(test)]
mod tests;
mod tokenizer;

use std::io::{ErrorKind, Write, stderr, stdout};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::{ArgGroup, Parser};
use qgemm::profile::{self, Recorder};

use file::ModelFile;
use linear::Kernels;
use llama::Llama;

/// Generates text with a Llama-architecture GGUF model. CANDLE_NUM_THREADS sets the threads.
#[derive(Parser)]
#[command(group = ArgGroup::new("kernels"))]
struct Cli {
    /// The model [default: SmolLM2-135M-Instruct, fetched and quantized to Q4_0 once]
    #[arg(long, value_name = "FILE.gguf")]
    model: Option<PathBuf>,
    /// The text to continue
    #[arg(long, value_name = "TEXT", default_value = "The capital of France is")]
    prompt: String,
    /// The most tokens to generate
    #[arg(short, default_value_t = 64)]
    n: usize,
    /// Above 0, sample tokens instead of taking the likeliest
    #[arg(long, default_value_t = 0.0, value_parser = temperature)]
    temperature: f32,
    /// Seeds the sampling
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Run candle's own kernels
    #[arg(long, group = "kernels")]
    stock: bool,
    /// Run candle's f32 product on dequantized weights, which rounds no activations
    #[arg(long, group = "kernels")]
    exact: bool,
    /// Score this text instead of generating
    #[arg(long, value_name = "FILE")]
    perplexity: Option<PathBuf>,
    /// Instead of generating, compare qgemm with candle: their speeds, or with --perplexity their logits
    #[arg(long, group = "kernels")]
    compare: bool,
    /// Show where qgemm's time went
    #[arg(long, group = "kernels")]
    profile: bool,
}

fn temperature(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|value| (0.0..=100.0).contains(value)).ok_or("expected 0 to 100")
}

fn main() -> ExitCode {
    let Err(error) = run(&Cli::parse(), &mut stdout(), &mut stderr()) else {
        return ExitCode::SUCCESS;
    };
    if error.downcast_ref::<std::io::Error>().is_none_or(|io| io.kind() != ErrorKind::BrokenPipe) {
        let _ = writeln!(stderr(), "generate: {}", one_line(&error));
    }
    ExitCode::FAILURE
}

/// candle may add a backtrace to a message, and names from a file may hold anything.
fn one_line(error: &anyhow::Error) -> String {
    let message = format!("{error:#}");
    message
        .lines()
        .next()
        .unwrap_or_default()
        .chars()
        .take(400)
        .filter(|c| !c.is_control())
        .collect()
}

fn run(cli: &Cli, out: &mut dyn Write, log: &mut dyn Write) -> Result<()> {
    let text = cli.perplexity.as_ref().map(|path| {
        std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
    });
    let text = text.transpose()?;
    let path = cli.model.clone().map_or_else(fetch::default_model, Ok)?;
    let named = || path.display().to_string();
    let mut file = ModelFile::open(&path).with_context(named)?;
    let tokenizer = tokenizer::take_from(&mut file).with_context(named)?;
    let tokens = tokenizer.encode(text.as_deref().unwrap_or(&cli.prompt))?;
    let mut load = |kernels| Llama::load(&mut file, kernels).with_context(named);

    if cli.compare {
        let pair = [load(Kernels::Qgemm)?, load(Kernels::Stock)?];
        return match text {
            Some(_) => compare::logits(pair, load(Kernels::Exact)?, &tokens, out),
            None => compare::speed(pair, &tokens, cli.n, out),
        };
    }
    let mut model = load(if cli.stock {
        Kernels::Stock
    } else if cli.exact {
        Kernels::Exact
    } else {
        Kernels::Qgemm
    })?;
    if let Some(peak) = peak_memory().filter(|_| cli.model.is_some()) {
        let size = path.metadata()?.len() as f64;
        writeln!(
            log,
            "Loaded {:.0} MB, with a peak of {:.2} times that in memory.",
            size / 1e6,
            peak / size
        )?;
    }

    let recorder = cli.profile.then(Recorder::new).transpose()?.map(Arc::new);
    let attachment = recorder.clone().map(|recorder| profile::attach(recorder));
    if text.is_some() {
        let score = perplexity::of(&mut model, &tokens)?;
        writeln!(out, "Perplexity: {:.4} over {} tokens", score.perplexity(), score.tokens)?;
    } else {
        let sampler = generate::Sampler::new(cli.temperature, cli.seed);
        write!(out, "{}", cli.prompt)?;
        let speeds = generate::run(&mut model, &tokens, cli.n, sampler, tokenizer.stream(out))?;
        writeln!(out)?;
        for (name, speed) in
            ["Prefill", "Decode"].iter().zip(speeds).filter(|(_, speed)| speed.tokens > 0)
        {
            writeln!(log, "{name}: {speed}")?;
        }
    }
    drop(attachment);
    if let Some(recorder) = recorder {
        let mut summary = recorder.take().summary();
        summary.measure_ceilings()?;
        writeln!(log, "\n{summary}")?;
    }
    Ok(())
}

/// The most bytes that the process has had resident, where the system tells.
fn peak_memory() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(kibibytes.trim_end_matches("kB").trim().parse::<f64>().ok()? * 1024.0)
}
