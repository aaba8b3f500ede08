//! `backstop completions`.

use anyhow::Result;
use clap::{Command, ValueEnum};

use super::print;

#[derive(Clone, Copy, ValueEnum)]
pub enum Shell {
    Bash,
    Zsh,
    Fish,
}

pub(super) fn completions(shell: Shell, mut command: Command) -> Result<()> {
    let generator = match shell {
        Shell::Bash => clap_complete::Shell::Bash,
        Shell::Zsh => clap_complete::Shell::Zsh,
        Shell::Fish => clap_complete::Shell::Fish,
    };
    // Not straight to the output: the generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(generator, &mut command, "backstop", &mut script);
    print(String::from_utf8_lossy(&script))
}
