//! The work on settings grows in proportion to their queues.

use std::process::Command;

use crate::support::*;

/// The processor time of a command, which other tests do not lengthen, for settings with this many queues.
fn seconds(count: usize, args: &str) -> f64 {
    let names: Vec<_> = (0..count).map(|number| format!("service.{number}")).collect();
    let settings: String = names.iter().map(|name| format!("  {name}: {{}}\n")).collect();
    let own = names.iter().flat_map(|name| ["", ".dlq", ".retry.due"].map(|end| format!("{name}{end}")));
    let queues: Vec<_> = own.map(|name| json!({"name": name, "vhost": "/"})).collect();
    let definitions = json!({"queues": queues, "exchanges": [], "bindings": []});
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("settings.yaml"), format!("queues:\n{settings}")).unwrap();
    std::fs::write(dir.path().join("broker.json"), definitions.to_string()).unwrap();

    let script = format!(r#"TIMEFORMAT=%U; time "$0" {args} --config settings.yaml >/dev/null"#);
    let mut timed = Command::new("bash");
    timed.args(["-c", &script]).arg(backstop().get_program()).current_dir(&dir).env("LC_ALL", "C");
    Finished::run(&mut timed).succeeded().err.trim().parse().unwrap()
}

#[test]
fn eight_times_the_queues_take_about_eight_times_as_long() {
    for args in ["plan", "plan --diff settings.yaml", "doctor --definitions broker.json"] {
        let (few, many) = (seconds(625, args), seconds(5000, args));
        println!("{args}: {few} s for 625 queues, {many} s for 5,000");
        assert!(many < 16.0 * few.max(0.02), "{args}: {few} s, then {many} s");
    }
}
