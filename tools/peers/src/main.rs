//! Runs qgemm and its peers in turn on the same data, and compares their results and their speed.

mod attention;
mod compare;
mod ggml;
mod output;
mod served;
mod suites;

use std::io::{Write, stdout};
use std::num::NonZero;

use anyhow::{Context, Result, ensure};
use bench_kit::ceiling::ReadCeiling;
use bench_kit::data::{self, Sample};
use bench_kit::kind::{Extras, Kind, KindOptions};
use bench_kit::timing;
use bench_kit::workload::Workload;
use clap::builder::PossibleValue;
use clap::{Parser, Subcommand, ValueEnum};
use qgemm::{Backend, Gemm, GemmBuilder, Precision, unstable};

use compare::{Outcome, Setup, compare};
use ggml::Ggml;
use served::Served;
use suites::{Case, Suite};

/// Runs qgemm in turn with ggml, ik_llama.cpp (on one thread), ONNX Runtime and OpenVINO, whichever have the format. The first
/// run fetches them.
#[derive(Parser)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[arg(value_enum, default_value = "headline")]
    suite: Suite,
    #[command(flatten)]
    kinds: KindOptions,
    /// With f32, ONNX Runtime and OpenVINO may not round activations either; with bf16, only to bf16
    #[arg(long, global = true, default_value = "int8")]
    precision: Precision,
    /// Use no back end above this one
    #[arg(long, global = true)]
    backend: Option<Backend>,
    /// Hold qgemm, ggml and ik_llama.cpp to the instructions of an older CPU. Other peers are left out
    #[arg(long, global = true, value_enum, conflicts_with = "backend")]
    like: Option<Cpu>,
    /// Time qgemm with no back end above this one too, and give the speed over that
    #[arg(long, value_name = "BACKEND")]
    versus: Option<Backend>,
    /// Rows of X, separated by commas, in place of the suite's own
    #[arg(short, value_delimiter = ',')]
    m: Vec<NonZero<usize>>,
    /// Columns of Y, in place of the suite's own
    #[arg(short)]
    n: Option<NonZero<usize>>,
    /// Columns of X, in place of the suite's own
    #[arg(short)]
    k: Option<NonZero<usize>>,
    /// Leave out the peers
    #[arg(long)]
    alone: bool,
    /// Threads for each side
    #[arg(long, global = true, default_value = "1")]
    threads: NonZero<usize>,
    /// About how long each case is timed
    #[arg(long, global = true, default_value_t = 3.0)]
    seconds: f64,
    /// Print one JSON object a line instead of a table
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Time attention beside ggml's and PyTorch's
    Attention(attention::Arguments),
}

/// Named as GCC's `-march` does.
#[derive(Clone, Copy, ValueEnum)]
enum Cpu {
    /// AVX2
    Znver3,
    /// AVX2 with AVX-VNNI
    Alderlake,
    /// AVX-512 without VNNI
    SkylakeAvx512,
}

impl Cli {
    fn ggml(&self, name: &'static str) -> Result<Ggml> {
        let like = self.like.and_then(|cpu| cpu.to_possible_value());
        Ggml::build(name, like.as_ref().map(PossibleValue::get_name))
    }
}

impl Cpu {
    fn limit(self, builder: GemmBuilder) -> qgemm::Result<Gemm> {
        match self {
            Self::Znver3 => builder.backend(Backend::Avx2).build().map(unstable::without_vnni),
            Self::Alderlake => builder.backend(Backend::Avx2).build(),
            Self::SkylakeAvx512 => {
                builder.backend(Backend::Avx512).build().map(unstable::without_vnni)
            }
        }
    }
}

/// Everything that outlives a case. A peer is started only if some case needs it.
struct Bench {
    threads: usize,
    seconds: f64,
    precision: Precision,
    gemm: Gemm,
    serial: Gemm,
    capped: Option<Gemm>,
    read: Option<ReadCeiling>,
    ggml: Vec<Ggml>,
    served: Vec<Served>,
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    if let Some(Command::Attention(arguments)) = &cli.command {
        let Bench { gemm, threads, seconds, .. } = Bench::new(&cli, &[])?;
        let setup = attention::Setup {
            gemm: &gemm,
            ggml: &cli.ggml("ggml")?,
            threads,
            seconds,
            json: cli.json,
        };
        return attention::compare(&setup, arguments);
    }
    let mut cases: Vec<_> =
        cli.kinds.kinds()?.into_iter().flat_map(|kind| cli.suite.cases(kind)).collect();
    for case in &mut cases {
        case.n = cli.n.map_or(case.n, NonZero::get);
        case.k = cli.k.map_or(case.k, NonZero::get);
        if !cli.m.is_empty() {
            case.heights = cli.m.iter().map(|m| m.get()).collect();
        }
    }
    let bench = Bench::new(&cli, &cases)?;

    let mut table = output::table();
    let progress = timing::progress(cases.iter().map(|case| case.heights.len()).sum());
    for case in &cases {
        let label = format!("{}, {} × {}", case.kind, case.n, case.k);
        progress.set_message(label.clone());
        let report = |m, outcome: Outcome| {
            if cli.json {
                let line = output::json(case, m, bench.threads, &outcome);
                progress.suspend(|| writeln!(stdout(), "{line}"))?;
            }
            output::add_row(&mut table, case, m, &outcome);
            progress.inc(1);
            Ok(())
        };
        bench.run(case, report).context(label)?;
    }
    drop(progress);
    if !cli.json {
        writeln!(stdout(), "{}, threads: {}\n\n{table}", bench_kit::cpu_name(), cli.threads)?;
    }
    Ok(())
}

impl Bench {
    fn new(cli: &Cli, cases: &[Case]) -> Result<Self> {
        let threads = cli.threads.get();
        let gemm = |threads, cap: Option<Backend>| {
            let builder = bench_kit::on_threads(threads)?.precision(cli.precision);
            match (cap, cli.like) {
                (Some(cap), _) => builder.backend(cap).build(),
                (None, Some(cpu)) => cpu.limit(builder),
                (None, None) => builder.build(),
            }
        };
        let any = |wanted: fn(&Case) -> bool| cases.iter().any(wanted);
        let names = served::NAMES
            .into_iter()
            .filter(|_| !cli.alone && cli.like.is_none() && any(|case| served::takes(case.kind)));
        let wants_ggml = !cli.alone && any(|case| matches!(case.kind, Kind::Blocks(_)));
        let has_avx_vnni = unstable::features().names().contains(&"avx_vnni");
        ensure!(
            has_avx_vnni || !matches!(cli.like, Some(Cpu::Alderlake)),
            "this CPU lacks avx_vnni"
        );
        Ok(Self {
            threads,
            seconds: cli.seconds,
            precision: cli.precision,
            gemm: gemm(threads, cli.backend)?,
            serial: gemm(1, cli.backend)?,
            capped: cli.versus.map(|cap| gemm(threads, Some(cap))).transpose()?,
            read: any(|case| case.cold).then(|| ReadCeiling::new(threads)).transpose()?,
            ggml: (["ggml", "ik"].into_iter())
                .filter(|&name| wants_ggml && (name == "ggml" || threads == 1))
                .map(|name| cli.ggml(name))
                .collect::<Result<_>>()?,
            served: names.map(Served::start).collect::<Result<_>>()?,
        })
    }

    /// Gives `report` each of the case's heights, and its outcome.
    fn run(&self, case: &Case, mut report: impl FnMut(usize, Outcome) -> Result<()>) -> Result<()> {
        let Case { kind, n, k, cold, .. } = *case;
        let sample = Sample::new(kind, n, k)?;
        let workload = Workload::new(sample.source()?, cold)?;
        let plain = match kind {
            Kind::Groups(scheme, extras) if extras != Extras::default() => {
                Some(Sample::new(Kind::Groups(scheme, Extras::default()), n, k)?)
            }
            _ => None,
        };
        let plain = plain.as_ref().map(|plain| Workload::new(plain.source()?, cold)).transpose()?;

        let paths =
            self.ggml.iter().map(|ggml| ggml.paths(&workload)).collect::<Result<Vec<_>>>()?;
        let served = if served::takes(kind) { &self.served[..] } else { &[] };
        // One row runs in no allowance, but a peer may use bf16 wherever qgemm may.
        let precision = match self.precision {
            Precision::Bf16 => Precision::Bf16,
            _ => self.gemm.plan(1, workload.weights())?.precision(),
        };
        served
            .iter()
            .try_for_each(|peer| peer.load(&sample, &workload, precision, self.threads))?;

        let setup = Setup {
            gemm: &self.gemm,
            threads: self.threads,
            serial: (self.threads > 1).then_some(&self.serial),
            capped: self.capped.as_ref(),
            workload: &workload,
            plain: plain.as_ref(),
            read: self.read.as_ref().filter(|_| cold),
            seconds: self.seconds,
        };
        for &m in &case.heights {
            let x = data::floats(m, k, 2)?;
            let products = paths.iter().flatten().map(|path| path.product(&x, self.threads));
            let products = products.collect::<Result<Vec<_>>>()?;
            let mut rivals: Vec<_> = products.iter().map(ggml::Product::rival).collect();
            for peer in served {
                rivals.extend(peer.rivals(&x, m)?);
            }
            report(m, compare(&setup, &x, m, rivals).with_context(|| format!("M = {m}"))?)?;
        }
        Ok(())
    }
}
