//! `completions` and `man-pages`, both drawn from the commands' own definitions.

use std::{
    io::{self, Write},
    path::Path,
};

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Command, Failure};

pub(super) fn print_completions(shell: Shell) -> Result<(), Failure> {
    // The generator would panic at a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), env!("CARGO_PKG_NAME"), &mut script);
    Ok(io::stdout().write_all(&script)?)
}

pub(super) fn write_man_pages(folder: &Path) -> Result<(), Failure> {
    Ok(clap_mangen::generate_to(Command::command(), folder)?)
}
