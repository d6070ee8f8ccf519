//! `completions` and `man`, both made from the definition of the command line.

use std::io::{self, Write};

use anyhow::Result;
use clap::Command;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use crate::status;

pub fn completions(mut cli: Command, shell: clap_complete::Shell) -> Result<u8> {
    // The generator panics if it cannot write, so it does not get the real output.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli, "kfd-watch", &mut script);
    io::stdout().write_all(&script)?;
    Ok(status::DONE)
}

/// One page for all commands.
pub fn page(cli: Command) -> Result<u8> {
    let mut cli = cli.disable_help_subcommand(true);
    cli.build();
    let (mut page, top) = (Vec::new(), Man::new(cli.clone()));
    top.render_title(&mut page)?;
    top.render_name_section(&mut page)?;
    top.render_synopsis_section(&mut page)?;
    top.render_description_section(&mut page)?;
    for command in cli.get_subcommands() {
        let (mut part, man) = (Vec::new(), Man::new(command.clone()));
        man.render_synopsis_section(&mut part)?;
        man.render_description_section(&mut part)?;
        man.render_options_section(&mut part)?;
        writeln!(page, ".SH {}", command.get_name().to_uppercase())?;
        for line in String::from_utf8(part)?.lines() {
            match line.strip_prefix(".SH ") {
                Some("SYNOPSIS" | "DESCRIPTION" | "OPTIONS") => writeln!(page, ".PP")?,
                Some(heading) => writeln!(page, ".SS {heading}")?,
                None => writeln!(page, "{line}")?,
            }
        }
        write_verbatim(&mut page, command)?;
    }
    writeln!(page, ".SH NOTES")?;
    write_verbatim(&mut page, &cli)?;
    io::stdout().write_all(&page)?;
    Ok(status::DONE)
}

/// What follows the options has columns and commands, so its lines are kept as they are.
fn write_verbatim(page: &mut Vec<u8>, command: &Command) -> io::Result<()> {
    let mut text = Roff::new();
    text.control("PP", []).control("nf", []);
    for line in command.get_after_help().unwrap_or_default().to_string().lines() {
        text.text([roman(line)]);
    }
    text.control("fi", []).to_writer(page)
}
