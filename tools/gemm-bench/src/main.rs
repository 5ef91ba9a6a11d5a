//! Checks and times qgemm on this machine.

mod check;
mod cli;
mod commands;
mod emulation;
mod file;
mod forecast;
mod interruption;
mod inventory;
mod layers;
mod measure;
mod memory;
mod npy;
mod profiler;
mod roles;
mod settings;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use cli::{Cli, Command};
use profiler::Profiler;
use settings::Settings;

fn main() -> ExitCode {
    memory::share_one_heap();
    let Err(error) = run(Cli::parse()) else { return ExitCode::SUCCESS };
    // A reader that has seen enough, such as `head`, needs no message.
    if error.downcast_ref::<std::io::Error>().is_none_or(|io| io.kind() != ErrorKind::BrokenPipe) {
        // Names come from files, and must not break the line or drive the terminal.
        let line = format!("{error:#}").replace(char::is_control, " ");
        let _ = writeln!(std::io::stderr(), "gemm-bench: {line}");
    }
    ExitCode::FAILURE
}

fn run(cli: Cli) -> Result<()> {
    if cli.options.emulate_amx {
        emulation::start()?;
    }
    let settings = Settings::new(cli.options, cli.profiling.trace.is_some())?;
    let has_products = !matches!(cli.command, Some(Command::Info { .. } | Command::Verify));
    let mut profiler = Profiler::new(&settings, cli.profiling, has_products)?;
    match cli.command {
        None => commands::demo(&settings, &mut profiler),
        Some(Command::Info { kernels }) => commands::info(&settings, kernels),
        Some(Command::Run(arguments)) => commands::run(&settings, &mut profiler, &arguments),
        Some(Command::Model(arguments)) => commands::model(&settings, &mut profiler, &arguments),
        Some(Command::Verify) => commands::verify(&settings),
        Some(Command::Matmul(arguments)) => commands::matmul(&settings, &mut profiler, &arguments),
        Some(Command::Attention(arguments)) => {
            commands::attention(&settings, &mut profiler, &arguments)
        }
    }?;
    profiler.finish()
}
