//! The command line.

use std::path::PathBuf;

use bench_kit::attention::AttentionShapes;
use bench_kit::kind::KindOptions;
use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser, Subcommand};
use qgemm::woq::GptqZeros;
use qgemm::{Backend, Precision};

/// Checks and times qgemm on this machine. With no command, it gives a short demonstration.
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub options: Options,
    #[command(flatten)]
    pub profiling: Profiling,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show the CPU, its back end, and why a faster one is passed over
    Info {
        /// Also list the kernel that each format gets, and every kernel of this build
        #[arg(long)]
        kernels: bool,
    },
    /// Time products of random matrices
    Run(Run),
    /// Check and time each distinct matrix shape of a model, and say how fast it would run
    Model(Model),
    /// Check every kernel that this CPU has against the reference
    Verify,
    /// Multiply a .npy array by a matrix of a model
    Matmul(Matmul),
    /// Check and time attention, or compute one from .npy arrays
    Attention(Attention),
}

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Options of every command")]
pub struct Options {
    /// Use no back end above this one: scalar, avx2, avx512 or amx [default: the fastest]
    #[arg(long, global = true)]
    pub backend: Option<Backend>,
    /// Run AMX and AVX-512 on an emulator, to check their results. Timings then mean nothing
    #[arg(long, global = true)]
    pub emulate_amx: bool,
    /// f32, bf16, int8 or int8-fast [default: int8]
    #[arg(long, global = true)]
    pub precision: Option<Precision>,
    /// Threads to use [default: every CPU that this process may use]
    #[arg(long, global = true, value_name = "N")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=4096))]
    pub threads: Option<usize>,
    /// Print one JSON object a line instead of tables
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Profiling, for all but info and verify")]
pub struct Profiling {
    /// Show where the time goes, by thread and by product
    #[arg(long, global = true)]
    pub profile: bool,
    /// Write a timeline that Perfetto opens
    #[arg(long, global = true, value_name = "FILE.json")]
    pub trace: Option<PathBuf>,
}

fn dimension(text: &str) -> Result<usize, &'static str> {
    text.parse().ok().filter(|&size| size > 0).ok_or("expected a whole number of at least 1")
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub kinds: KindOptions,
    /// Rows of X, separated by commas
    #[arg(short, value_delimiter = ',', default_value = "1,16,512", value_parser = dimension)]
    pub m: Vec<usize>,
    /// Columns of Y, separated by commas
    #[arg(short, value_delimiter = ',', default_value = "4096", value_parser = dimension)]
    pub n: Vec<usize>,
    /// Columns of X, separated by commas
    #[arg(short, value_delimiter = ',', default_value = "4096", value_parser = dimension)]
    pub k: Vec<usize>,
    /// Rotate through at least 512 MB of weights, so that they come from memory
    #[arg(long)]
    pub cold: bool,
    /// Read the weights where they lie, without packing them, and time packed ones beside
    #[arg(long)]
    pub borrowed: bool,
    /// Add the error against f64, and run every precision unless --precision names one
    #[arg(long)]
    pub errors: bool,
}

#[derive(Args, Clone, Copy)]
pub struct Reading {
    /// How GPTQ's zero points are stored: plain, borrow or wrap [default: as the checkpoint shows]
    #[arg(long, value_name = "WAY")]
    pub gptq_zeros: Option<GptqZeros>,
}

#[derive(Args)]
pub struct Model {
    /// A GGUF model or a safetensors checkpoint: its folder, or any of its files
    pub file: PathBuf,
    /// Rows of X, separated by commas
    #[arg(short, value_delimiter = ',', default_value = "1,512", value_parser = dimension)]
    pub m: Vec<usize>,
    /// The experts that each token goes to [default: as the model says]
    #[arg(long, value_name = "N", value_parser = dimension)]
    pub active_experts: Option<usize>,
    #[command(flatten)]
    pub reading: Reading,
}

#[derive(Args)]
pub struct Matmul {
    /// A GGUF model or a safetensors checkpoint: its folder, or any of its files
    #[arg(long, value_name = "FILE")]
    pub weights: PathBuf,
    /// The name of an N × K matrix in it, or of a layer whose tensors start with this. An expert is `NAME[3]`
    #[arg(long, value_name = "NAME")]
    pub tensor: String,
    /// Floats whose last dimension is K
    #[arg(long, value_name = "X.npy")]
    pub input: PathBuf,
    /// Gets f32 values with the input's leading dimensions, and N last
    #[arg(long, value_name = "Y.npy")]
    pub output: PathBuf,
    /// Read the weights where they lie, without packing them
    #[arg(long)]
    pub borrowed: bool,
    #[command(flatten)]
    pub reading: Reading,
}

#[derive(Args)]
pub struct Attention {
    #[command(flatten)]
    pub shapes: AttentionShapes,
    #[command(flatten)]
    pub files: Option<AttentionFiles>,
}

#[derive(Args)]
#[command(next_help_heading = "To compute one, from arrays of tokens × heads × size")]
#[group(requires_all = ["query", "key", "value", "output"])]
#[group(conflicts_with_all = ["heads", "kv_heads", "head_size", "m", "depth"])]
pub struct AttentionFiles {
    /// The queries. The scale is one over the square root of their size
    #[arg(long, required = false, value_name = "Q.npy")]
    pub query: PathBuf,
    /// The keys, which may have fewer heads
    #[arg(long, required = false, value_name = "K.npy")]
    pub key: PathBuf,
    /// The values, which may have another size
    #[arg(long, required = false, value_name = "V.npy")]
    pub value: PathBuf,
    /// Gets f32 values
    #[arg(long, required = false, value_name = "Y.npy")]
    pub output: PathBuf,
    /// The last query sees the last key, and each earlier one sees one fewer
    #[arg(long)]
    pub causal: bool,
    /// Queries × keys, added to the logits
    #[arg(long, value_name = "MASK.npy")]
    pub mask: Option<PathBuf>,
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::Cli;

    fn describe(command: &clap::Command, lines: &mut String) {
        *lines += &format!("{}\n", command.get_name());
        for argument in command.get_arguments() {
            let short = argument.get_short().map(|short| format!("-{short}"));
            let long = argument.get_long().map(|long| format!("--{long}"));
            let name = short.into_iter().chain(long).collect::<Vec<_>>().join(", ");
            let name = if name.is_empty() { argument.get_id().as_str() } else { &name };
            let (action, defaults) = (argument.get_action(), argument.get_default_values());
            let required = if argument.is_required_set() { " required" } else { "" };
            *lines += &format!("    {name}: {action:?} {defaults:?}{required}\n");
        }
        command.get_subcommands().for_each(|command| describe(command, lines));
    }

    /// Scripts depend on them. After adding one: `UPDATE_FLAGS=1 cargo test -p gemm-bench flags`
    #[test]
    fn the_flags_are_those_of_the_snapshot() {
        let (snapshot, mut lines) = ("tests/flags.txt", String::new());
        describe(&Cli::command(), &mut lines);
        if std::env::var_os("UPDATE_FLAGS").is_some() {
            std::fs::write(snapshot, &lines).unwrap();
        }
        assert_eq!(lines, std::fs::read_to_string(snapshot).unwrap());
    }
}
