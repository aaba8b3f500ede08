//! `SIMULATION_SEEDS=7..8` replays one run, and `SIMULATION_SEEDS=0..100000` searches for long.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use fastrand::Rng;

use super::World;
use super::promises::Ledger;
use super::scenario::{Fault, GOOD, Scenario, Seeded, batch, broadcast, by_key, pick};
use crate::config::{Mode, Order};
use crate::message::Lane;

const DUE: Seeded = Seeded { lane: Lane::Due, ..GOOD };

fn explore(mode: fn(&mut Rng) -> Mode) {
    let seeds = std::env::var("SIMULATION_SEEDS").unwrap_or("0..200".to_owned());
    let (first, end) = seeds.split_once("..").expect("a range, such as 0..200");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let scenario = Scenario::random(seed, mode);
        if catch_unwind(AssertUnwindSafe(|| World::run(scenario.clone()))).is_err() {
            panic!("replay with SIMULATION_SEEDS={seed}..{}\n{scenario:?}", seed + 1);
        }
    }
}

#[test]
fn a_push_queue_keeps_the_promises() {
    explore(|_| Mode::Push);
}

fn any_batch(random: &mut Rng) -> Mode {
    batch(random.u16(1..20), Duration::from_millis(pick(random, [1, 100])))
}

#[test]
fn a_batch_queue_keeps_the_promises() {
    explore(any_batch);
}

#[test]
fn a_pull_queue_keeps_the_promises() {
    explore(|_| Mode::Pull);
}

#[test]
fn an_ordered_queue_keeps_the_promises() {
    explore(|random| pick(random, [by_key(), by_key(), Mode::Ordered(Order::Whole)]));
}

#[test]
fn a_broadcast_keeps_the_promises() {
    explore(|_| broadcast());
}

#[test]
fn seeds_that_once_found_a_silent_stall_keep_the_promises() {
    World::run(Scenario::random(1505, |_| Mode::Push));
    World::run(Scenario::random(2308, any_batch));
}

#[test]
fn a_seed_gives_the_same_run_every_time() {
    let run = |seed| World::run(Scenario::random(seed, |_| by_key())).calls;
    assert!((0..10).all(|seed| run(seed) == run(seed) && run(seed) != run(seed + 1)));
}

fn lasting(fault: Fault, seconds: u64) -> Vec<(Fault, Duration, Duration)> {
    vec![(fault, Duration::ZERO, Duration::from_secs(seconds))]
}

#[test]
fn lanes_alternate_while_the_app_is_healthy() {
    let calls = World::run(Scenario::plain(Mode::Push, [[GOOD; 200], [DUE; 200]].concat())).calls;
    assert!(calls[..300].windows(2).all(|pair| pair[0].lane != pair[1].lane));
}

#[test]
fn the_brake_spends_one_attempt_each_of_a_few_and_lets_go_at_once() {
    let faults = lasting(Fault::AppFailing, 30);
    let outage = Scenario { max_retries: 3, faults, ..Scenario::plain(Mode::Push, vec![GOOD; 10_000]) };
    let Ledger { calls, dead, .. } = World::run(outage.clone());
    let calls_until = |seconds| calls.iter().filter(|call| call.at.as_secs() < seconds).count();
    assert!((500..=1000).contains(&calls_until(30)));
    assert!(calls_until(31) > 3000);
    assert!(calls.iter().all(|call| !call.braked || call.lane == Lane::Source));
    assert!(dead.is_empty() && calls.iter().all(|call| call.retry_count <= 1));

    assert_eq!(World::run(Scenario { brake_after: 0, ..outage }).dead.len(), 10_000);
}

#[test]
fn a_backlog_goes_in_full_batches_and_its_rest_after_the_wait() {
    let max_wait = Duration::from_secs(5);
    let calls = World::run(Scenario::plain(batch(7, max_wait), vec![GOOD; 72])).calls;
    let sizes: Vec<_> = calls.iter().map(|call| call.size).collect();
    assert_eq!(sizes, [[7; 10].as_slice(), &[2]].concat());
    assert!(calls[9].at < Duration::from_secs(1) && calls[10].at >= max_wait);
}

#[test]
fn a_batch_goes_before_it_would_be_handed_back() {
    let waiting = Scenario::plain(batch(5, Duration::from_secs(8)), vec![GOOD]);
    let ledger = World::run(Scenario { max_wait: Duration::from_secs(2), ..waiting });
    assert_eq!((ledger.hand_backs, ledger.calls.len()), (0, 1));
}

#[test]
fn a_slow_puller_moves_no_backlog_and_starves_no_lane() {
    let slowest_call = Duration::from_secs(1000);
    let pulled = |messages| {
        World::run(Scenario { pullers: vec![1], slowest_call, ..Scenario::plain(Mode::Pull, messages) })
    };
    assert!(pulled(vec![GOOD; 100]).hand_backs <= 5);
    let calls = pulled([GOOD, DUE].repeat(50)).calls;
    assert!(calls[..20].iter().filter(|call| call.lane == Lane::Due).count() >= 8);
}

#[test]
fn a_drain_hands_back_what_waits_and_only_once() {
    let faults = vec![(Fault::Restart, Duration::from_millis(50), Duration::from_secs(1))];
    let slowest_call = Duration::from_secs(1000);
    let ledger = World::run(Scenario { faults, slowest_call, ..Scenario::plain(Mode::Push, vec![GOOD; 16]) });
    assert_eq!((ledger.hand_backs, ledger.calls.len()), (8, 16));
}

#[test]
fn under_an_alarm_a_redelivery_is_called_where_it_is() {
    let redelivered = Scenario::plain(Mode::Push, vec![Seeded { redelivered: true, ..GOOD }]);
    assert_eq!(World::run(redelivered.clone()).calls[0].lane, Lane::Due);
    assert_eq!(
        World::run(Scenario { faults: lasting(Fault::Alarm, 60), ..redelivered }).calls[0].lane,
        Lane::Source
    );
}

#[test]
fn an_app_that_is_found_and_never_serves_costs_few_copies_and_no_delay() {
    let faults = lasting(Fault::AppDeaf, 60);
    let ledger = World::run(Scenario { faults, ..Scenario::plain(Mode::Push, vec![GOOD; 1000]) });
    assert!((16..=6 * 16).contains(&ledger.hand_backs), "{}", ledger.hand_backs);
    assert_eq!(ledger.accepted.len(), 1000);
    assert!(ledger.calls.last().unwrap().at < Duration::from_secs(65));
}

#[test]
fn a_long_shortage_brings_no_message_near_the_delivery_limit() {
    for mode in [Mode::Push, Mode::Pull, batch(5, Duration::from_millis(100)), by_key(), broadcast()] {
        let (faults, slowest_call) = (lasting(Fault::NoRoom, 100_000), Duration::from_secs(10));
        let ledger = World::run(Scenario { faults, slowest_call, ..Scenario::plain(mode, vec![GOOD; 500]) });
        assert_eq!((ledger.accepted.len(), ledger.calls.iter().map(|call| call.size).sum()), (500, 500));
        assert!((1..=2).contains(&ledger.most_returns), "{}", ledger.most_returns);
    }
}

#[test]
fn a_drain_does_not_wait_for_a_turn() {
    // The one slot is taken, so the large message that the turn depends on is still waiting.
    let mut faults = lasting(Fault::NoRoom, 100_000);
    faults.push((Fault::Restart, Duration::from_millis(50), Duration::from_secs(1)));
    let (plain, slowest_call) = (Scenario::plain(Mode::Push, vec![GOOD; 2]), Duration::from_secs(1000));
    let ledger = World::run(Scenario { faults, slowest_call, concurrency: 1, ..plain });
    assert_eq!((ledger.hand_backs, ledger.accepted.len()), (1, 2));
}

#[test]
fn a_redelivered_backlog_that_cannot_be_moved_is_called_where_it_is() {
    let backlog = vec![Seeded { redelivered: true, ..GOOD }; 1000];
    for (fault, moved) in [(Fault::RefusedCopies, 0), (Fault::SizeLimit, 666)] {
        let faults = lasting(fault, 600);
        let ledger = World::run(Scenario { faults, ..Scenario::plain(Mode::Push, backlog.clone()) });
        assert_eq!((ledger.calls.len(), ledger.hand_backs), (1000, moved));
        assert!(ledger.calls.last().unwrap().at < Duration::from_secs(20));
    }
}

#[test]
fn crashes_and_lost_connections_cost_no_message_that_was_held_with_others() {
    for (fault, mode) in
        [(Fault::Crash, Mode::Push), (Fault::LostConnection, Mode::Push), (Fault::Crash, Mode::Pull)]
    {
        let slow =
            Scenario { slowest_call: Duration::from_secs(100), ..Scenario::plain(mode, vec![GOOD; 100]) };
        let faults =
            (1..=40).map(|n| (fault, n * Duration::from_millis(500), Duration::from_millis(1))).collect();
        assert_eq!(World::run(Scenario { faults, ..slow }).accepted.len(), 100);
    }
}
