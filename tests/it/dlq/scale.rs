//! Memory and unacked messages stay bounded. `BACKSTOP_TEST_LETTERS` sets the size of the queue, and
//! `--nocapture` shows the figures.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use super::*;

const MAX_KIB: usize = 100 * 1024;
const MAX_UNACKED: usize = 512;

/// Runs a command on a queue of `depth` dead letters, of which it removes `removed`. Returns its lines.
fn measured(vhost: &Vhost, verb: &str, args: &[&str], depth: usize, removed: usize) -> usize {
    let began = Instant::now();
    let mut child = command(vhost, verb, args).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let reader = std::thread::spawn(move || (lines.next().map(|_| began.elapsed()), 1 + lines.count()));
    let (mut kib, mut fewest) = (0, depth);
    while child.try_wait().unwrap().is_none() {
        (kib, fewest) = (kib.max(memory_of(child.id(), "VmHWM").unwrap_or(0)), fewest.min(vhost.depth(DLQ)));
        std::thread::sleep(Duration::from_millis(20));
    }
    assert!(child.wait().unwrap().success());
    let ((first_line, lines), held) = (reader.join().unwrap(), (depth - removed).saturating_sub(fewest));
    println!("{verb}: first line {first_line:.2?}, all {:.2?}, {kib} KiB, {held} held", began.elapsed());
    assert!((1..MAX_KIB).contains(&kib) && held <= MAX_UNACKED, "{verb}: {kib} KiB, {held} held");
    assert_eq!(vhost.depth(DLQ), depth - removed);
    lines
}

#[test]
fn a_long_queue_is_read_within_bounds() {
    let count = std::env::var("BACKSTOP_TEST_LETTERS").map_or(2500, |count| count.parse().unwrap());
    let vhost = with_dlq(json!({}));
    let numbered = |number: usize| {
        let reason = if number.is_multiple_of(100) { "timeout" } else { "http-500" };
        let raw = dead(&number.to_string()).with_header("x-retry-reason", Value::text(reason));
        RawMessage { body: vec![b'x'; 1024].into(), ..raw }
    };
    for start in (0..count).step_by(5000) {
        vhost.send_to(DLQ, (start..count.min(start + 5000)).map(numbered));
    }
    assert_eq!(measured(&vhost, "list", &[], count, 0), 51);
    assert_eq!(measured(&vhost, "stats", &[], count, 0), 5);
    assert_eq!(measured(&vhost, "export", &[], count, 0), count);
    let chosen = count.div_ceil(100);
    measured(&vhost, "replay", &["--reason", "timeout", "--yes", "--rate", "5000"], count, chosen);
    assert_eq!(vhost.depth(DUE), chosen);
}
