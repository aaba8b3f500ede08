//! The real binary, as a command that runs to its end.

use std::process::{Command, Output, Stdio};

use serde_json::Value as Json;

/// The binary, with none of the caller's settings in its environment.
pub fn backstop() -> Command {
    let given = std::env::var_os("BACKSTOP_BIN");
    let mut command = Command::new(given.unwrap_or(env!("CARGO_BIN_EXE_backstop").into()));
    command.env_clear().stdin(Stdio::null());
    command
}

/// The exit code, stdout and stderr of a command in a folder with these files.
pub fn run_in(files: &[(&str, &str)], args: &[&str]) -> (Option<i32>, String, String) {
    let dir = tempfile::tempdir().unwrap();
    for (name, content) in files {
        std::fs::write(dir.path().join(name), content).unwrap();
    }
    let Finished { code, out, err } = Finished::run(backstop().current_dir(&dir).args(args));
    (code, out, err)
}

/// The same command under the shell's `ulimit`, with these arguments.
pub fn with_ulimit(command: &Command, limit: &str) -> Command {
    let mut limited = Command::new("sh");
    limited.args(["-c", &format!("ulimit {limit}; exec \"$@\""), "sh"]);
    limited.arg(command.get_program()).args(command.get_args()).env_clear();
    limited.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    limited
}

/// A command that has exited.
pub struct Finished {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
    }
}

impl Finished {
    pub fn run(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.err);
        self
    }

    /// Its stdout, as JSON Lines.
    pub fn lines(&self) -> Vec<Json> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn ids(&self) -> Vec<String> {
        self.lines().iter().map(|line| line["id"].as_str().unwrap().to_owned()).collect()
    }
}

/// A figure in KiB from the kernel, such as `VmHWM` for the peak of memory. `None` once it has exited.
pub fn memory_of(pid: u32, figure: &str) -> Option<usize> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find(|line| line.starts_with(figure))?.split_whitespace().nth(1)?.parse().ok()
}

pub fn signal(pid: u32, name: &str) {
    Finished::run(Command::new("sh").args(["-c", &format!("kill -s {name} {pid}")])).succeeded();
}
