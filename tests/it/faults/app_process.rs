//! The app as a process that can be killed: this test binary, run again in another role.
//!
//! It writes each call to a file before it answers, so the record outlives it.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use tempfile::TempDir;

use super::app_logic::Handler;
use super::ledger::Ledger;
use crate::support::{Address, App, http_client, until};

const PORT: &str = "FAULT_APP_PORT";
const DIR: &str = "FAULT_APP_DIR";
const PULLS: &str = "FAULT_APP_PULLS";

pub struct AppProcess {
    child: Option<Child>,
    port: u16,
    pulls: String,
    dir: TempDir,
    record: BufReader<File>,
    line: String,
}

impl AppProcess {
    /// It pulls each of these queues from each of these control ports.
    pub fn new(queues: &[&str], controls: &[u16]) -> Self {
        let pulls = queues
            .iter()
            .flat_map(|queue| controls.iter().map(move |port| format!("{port}/{queue} ")))
            .collect();
        let dir = TempDir::new().unwrap();
        File::create(dir.path().join("calls")).unwrap();
        let record = BufReader::new(File::open(dir.path().join("calls")).unwrap());
        let mut app =
            Self { child: None, port: Address::free_port().port(), pulls, dir, record, line: String::new() };
        app.start();
        app
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn start(&mut self) {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args(["--exact", "faults::one_node_loses_nothing"])
            .env(PORT, self.port.to_string())
            .env(PULLS, &self.pulls)
            .env(DIR, self.dir.path());
        self.child = Some(command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap());
        until("the app listens", || TcpStream::connect(("127.0.0.1", self.port)).is_ok());
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    /// While slow, each call takes a second.
    pub fn set_slow(&self, slow: bool) {
        let file = self.dir.path().join("slow");
        if slow { std::fs::write(file, "") } else { std::fs::remove_file(file) }.unwrap();
    }

    pub fn copy_new_calls_to(&mut self, ledger: &mut Ledger) {
        while self.record.read_line(&mut self.line).unwrap() > 0 && self.line.ends_with('\n') {
            let fields: Vec<usize> =
                self.line.split_whitespace().map(|field| field.parse().unwrap()).collect();
            let at = UNIX_EPOCH + Duration::from_millis(fields[3] as u64);
            ledger.called(fields[0], fields[1], fields[2] == 200, at);
            self.line.clear();
        }
    }
}

impl Drop for AppProcess {
    fn drop(&mut self) {
        self.kill();
    }
}

/// In the app's process, this never returns.
pub fn serve_if_asked() {
    let (Ok(port), Some(dir)) = (std::env::var(PORT), std::env::var_os(DIR)) else { return };
    let record = File::options().append(true).open(Path::new(&dir).join("calls")).unwrap();
    let handler =
        Arc::new(Handler { record, slow_file: Path::new(&dir).join("slow"), control: http_client() });
    for pull in std::env::var(PULLS).unwrap().split_whitespace().map(str::to_owned) {
        let handler = handler.clone();
        std::thread::spawn(move || pull.split_once('/').map(|(port, queue)| handler.pull(port, queue)));
    }
    let _app = App::unrecorded(port.parse().unwrap(), move |call| handler.answer(call));
    // The pipe closes when the test is gone, however it went.
    std::process::exit(io::stdin().lines().count() as i32);
}
