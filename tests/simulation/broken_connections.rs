//! Workers that are killed now and then cost the other calls little.

use std::time::Duration;

use super::World;
use super::scenario::{GOOD, Scenario};
use super::struggling_app::{BREAKS, Struggle, StrugglingApp};
use crate::config::Mode;

type Picks = fn(usize, f64) -> bool;

#[test]
fn calls_that_break_slow_the_others_little_more_than_calls_that_fail() {
    let cases: [(_, Picks); 2] =
        [("calls", |_, chance| chance < 0.01), ("messages", |number, _| number % 100 == 99)];
    let mut worst = f64::MAX;
    for (name, picks) in cases {
        for (concurrency, millis) in [(2, 10), (8, 2), (8, 10), (8, 100), (32, 10)] {
            let [failing, breaking] = [500, BREAKS].map(|status| {
                let app = Some(StrugglingApp {
                    struggle: Struggle::Late(picks, status),
                    until: Duration::MAX,
                    latency: Duration::from_millis(millis),
                    timeout: Duration::from_secs(10),
                });
                let plain = Scenario::plain(Mode::Push, vec![GOOD; 6000]);
                let ledger = World::run(Scenario {
                    app,
                    max_retries: 3,
                    concurrency,
                    prefetch: 2 * concurrency,
                    ..plain
                });
                ledger.calls.iter().rfind(|call| call.retry_count == 0).unwrap().at
            });
            let pace = failing.div_duration_f64(breaking);
            println!("one in 100 {name}, {concurrency} at once, {millis} ms: {pace:.2} of the pace");
            worst = worst.min(pace);
        }
    }
    assert!(worst >= 0.8);
}
