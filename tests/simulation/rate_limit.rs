//! Replicas share `rateLimit`, and a slow one holds no message for long.

use std::ops::Range;
use std::time::Duration;

use super::World;
use super::promises::Ledger;
use super::scenario::{Fault, GOOD, Scenario, batch, by_key};
use crate::config::{Mode, Rate};

fn limited(rate: &str, mode: Mode, messages: usize) -> Scenario {
    Scenario { rate: Rate::parse(rate), replicas: 3, ..Scenario::plain(mode, vec![GOOD; messages]) }
}

#[track_caller]
fn assert_near(per_second: f64, ledger: &Ledger, mode: &Mode, seconds: Range<u64>) {
    let calls = ledger.calls.iter().filter(|call| seconds.contains(&call.at.as_secs()));
    let calls: usize = calls.map(|call| if *mode == Mode::Pull { call.size } else { 1 }).sum();
    let share = calls as f64 / (seconds.end - seconds.start) as f64 / per_second;
    assert!((0.9..=1.1).contains(&share), "{share} of the rate in {seconds:?}, {mode:?}");
}

#[test]
fn three_replicas_keep_to_the_rate_together() {
    for mode in [Mode::Push, Mode::Pull, batch(2, Duration::from_millis(50)), by_key()] {
        let ledger = World::run(limited("40/s", mode.clone(), 1500));
        assert!(ledger.calls.iter().filter(|call| call.at.as_secs() < 1).count() <= 44);
        (1..16).step_by(3).for_each(|from| assert_near(40.0, &ledger, &mode, from..from + 3));
    }
    assert_near(2000.0, &World::run(limited("2000/s", Mode::Push, 7000)), &Mode::Push, 2..4);
}

#[test]
fn the_others_use_the_share_of_a_replica_that_leaves_and_give_it_back() {
    for (mode, fault) in
        [(Mode::Push, Fault::Crash), (Mode::Pull, Fault::Crash), (Mode::Push, Fault::AppAway)]
    {
        let faults = vec![(fault, Duration::from_secs(5), Duration::from_secs(15))];
        let ledger = World::run(Scenario { faults, ..limited("40/s", mode.clone(), 1500) });
        [10..20, 20..23, 23..30].into_iter().for_each(|seconds| assert_near(40.0, &ledger, &mode, seconds));
    }
}

#[test]
fn retries_count() {
    let faults = vec![(Fault::AppFailing, Duration::ZERO, Duration::from_secs(10))];
    let ledger =
        World::run(Scenario { faults, max_retries: 20, brake_after: 0, ..limited("40/s", Mode::Push, 300) });
    assert_near(40.0, &ledger, &Mode::Push, 2..12);
}

#[test]
fn pullers_whose_consumers_come_and_go_stay_below_the_rate() {
    let slow = Scenario {
        pullers: vec![1],
        slowest_call: Duration::from_secs(20),
        ..limited("30/m", Mode::Pull, 300)
    };
    let ledger = World::run(Scenario { replicas: 12, ..slow });
    assert!(ledger.calls.last().unwrap().at >= Duration::from_secs(300 * 2).mul_f64(0.9));
}

#[test]
fn a_slow_rate_takes_no_more_than_it_can_start_in_time() {
    for mode in [Mode::Push, Mode::Pull] {
        let slow =
            Scenario { max_wait: Duration::from_secs(60), replicas: 1, ..limited("6/m", mode.clone(), 60) };
        let ledger = World::run(slow);
        assert_eq!(ledger.hand_backs, 0, "{mode:?}");
        assert_near(0.1, &ledger, &mode, 0..500);
    }
}

#[test]
fn a_gap_longer_than_a_message_may_wait_is_kept_too() {
    let ledger = World::run(Scenario {
        max_wait: Duration::from_secs(4),
        replicas: 1,
        ..limited("6/m", Mode::Push, 30)
    });
    assert_near(0.1, &ledger, &Mode::Push, 0..290);
}
