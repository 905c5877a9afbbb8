//! Writes the start of slurmd's man page, and its shell completions, for `packaging/build`.

#![expect(clippy::disallowed_methods, reason = "this is no daemon")]

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::CommandFactory;
use clap_complete::Shell;

const INTRODUCTION: &str = r".SH SYNOPSIS
.B slurmd
.RI [ OPTION ]...
.br
.B slurmd \-\-status
.RB [ \-\-job
.IR ID ]
.RB [ \-\-json ]
.RI [ OPTION ]...
.SH DESCRIPTION
.B slurmd
registers this node with the controller, and starts, signals and ends the jobs that it is sent.
Each job step runs under a
.BR slurmstepd ,
and goes on while
.B slurmd
is stopped or replaced.
";

fn main() -> io::Result<()> {
    let directory = std::env::args_os().nth(1).map(PathBuf::from);
    let directory = directory.ok_or_else(|| io::Error::other("name the directory to write to"))?;
    let mut command = slurmd::Cli::command();
    for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
        clap_complete::generate_to(shell, &mut command, "slurmd", &directory)?;
    }
    let man = clap_mangen::Man::new(command.display_name("slurmd"))
        .title("SLURMD")
        .section("8")
        .source("slurmd-rs");
    let mut page = File::create(directory.join("slurmd.8"))?;
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    page.write_all(INTRODUCTION.as_bytes())?;
    man.render_options_section(&mut page)
}
