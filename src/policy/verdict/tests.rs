use proptest::prelude::*;

use super::*;
use crate::message::arbitrary::seeded;

const NOW: SystemTime = SystemTime::UNIX_EPOCH;
const CALM: Circumstances = Circumstances {
    breakage: Breakage::Alone,
    draining: false,
    unhealthy: false,
    shared: false,
    cut_short: false,
    all_fail: false,
};

fn policy(max_retries: u16) -> Policy {
    Policy::retrying(Schedule::listed(&[Delay::seconds(1), Delay::seconds(2)], max_retries))
}

fn failed_reply() -> impl Strategy<Value = Reply> {
    let action =
        prop::option::weighted(0.2, prop::sample::select(&[ActionHeader::Retry, ActionHeader::DeadLetter]));
    (200..600u16, action, prop::option::of(any::<u64>())).prop_map(|(status, action, seconds)| Reply {
        status,
        action,
        retry_after: seconds.map(Duration::from_secs),
        unsuccessful_body: status < 300 && action.is_none(),
    })
}

fn failed_call() -> impl Strategy<Value = Outcome> {
    let decision = prop::sample::select(&[Decision::Retry(None), Decision::DeadLetter, Decision::Missing]);
    let silence = prop::sample::select(&[Outcome::TimedOut, Outcome::Broken, Outcome::LeaseExpired]);
    prop_oneof![failed_reply().prop_map(Outcome::Answered), decision.prop_map(Outcome::Told), silence]
}

fn breakage() -> impl Strategy<Value = Breakage> {
    prop::sample::select(&[Breakage::Alone, Breakage::Few, Breakage::Crash])
}

fn circumstances() -> impl Strategy<Value = Circumstances> {
    (breakage(), any::<[bool; 3]>()).prop_map(|(breakage, [draining, unhealthy, shared])| Circumstances {
        breakage,
        draining,
        unhealthy,
        shared,
        ..CALM
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn only_a_2xx_is_acked(status in 100..600u16, around in circumstances(), retry_count: u64) {
        let history = History { retry_count, ..History::default() };
        let verdict = policy(3).judge(&history, Outcome::status(status), around, NOW);
        prop_assert_eq!(matches!(verdict, Verdict::Ack(_)), status / 100 == 2);
    }

    #[test]
    fn an_asked_delay_is_never_early_and_waits_in_the_shortest_queue(millis in prop_oneof![0..20_000u64, 0..9_000_000u64], cap in 1..9000u16) {
        let policy = Policy { max_retry_after: Delay::seconds(cap), ..policy(3) };
        let reply = Reply { status: 500, retry_after: Some(Duration::from_millis(millis)), ..Reply::default() };
        let Verdict::Retry { wait: Some(wait), .. } = policy.judge(&History::default(), Outcome::Answered(reply), CALM, NOW) else {
            panic!("not retried");
        };
        prop_assert_eq!(wait.delay.millis(), millis.clamp(1, u64::from(cap) * 1000));
        let queues = policy.waiting_queues();
        prop_assert!(queues.len() <= 20 && queues.contains(&wait.queue) && wait.queue >= wait.delay);
        prop_assert!(queues.iter().all(|queue| *queue < wait.delay || *queue >= wait.queue));
    }

    #[test]
    fn an_absent_app_costs_nothing(around in circumstances(), retry_count: u64, isolated: bool) {
        let history = History { retry_count, isolated, ..History::default() };
        let verdict = policy(3).judge(&history, Outcome::Unreachable, around, NOW);
        prop_assert_eq!(verdict, Verdict::HandBack { isolated });
    }

    #[test]
    fn the_failure_of_a_whole_batch_dead_letters_nothing(outcome in failed_call(), around in circumstances(), retry_count in 0..5u64) {
        let history = History { retry_count, ..History::default() };
        let verdict = policy(3).judge(&history, outcome, Circumstances { shared: true, ..around }, NOW);
        prop_assert!(!matches!(verdict, Verdict::DeadLetter { .. } | Verdict::Ack(_)), "{verdict:?}");
    }

    #[test]
    fn a_failing_message_dies_within_its_bound(
        max_retries in 0..12u16,
        calls in prop::collection::vec((failed_call(), breakage(), any::<bool>()), 26),
    ) {
        let (mut history, mut attempts, mut dead) = (History::default(), 0, None);
        for (outcome, breakage, unhealthy) in calls {
            let around = Circumstances { breakage, unhealthy, ..CALM };
            match policy(max_retries).judge(&history, outcome, around, NOW) {
                Verdict::HandBack { isolated } => {
                    prop_assert!(isolated && !history.isolated, "excused twice in a row");
                    history.isolated = true;
                }
                Verdict::Retry { isolated, .. } => {
                    attempts += 1;
                    history = History { retry_count: history.retry_count + 1, isolated, ..history };
                }
                Verdict::DeadLetter { reason, .. } => {
                    dead = Some((reason, attempts + 1));
                    break;
                }
                other => prop_assert!(false, "{other:?} for a failure"),
            }
        }
        match dead {
            Some((DeadReason::RetriesExhausted, attempts)) => prop_assert_eq!(attempts, max_retries + 1),
            Some((DeadReason::Rejected, attempts)) => prop_assert!(attempts <= max_retries + 1),
            other => prop_assert!(false, "ended as {other:?}"),
        }
    }
}

#[test]
fn listed_statuses_are_final_and_all_others_retry() {
    let judge = |status| policy(3).judge(&History::default(), Outcome::status(status), CALM, NOW);
    let (failure, reason) = (Some(Failure::Status(422)), DeadReason::Rejected);
    assert_eq!(judge(422), Verdict::DeadLetter { failure, reason });
    for status in [302, 404, 429, 500] {
        let (failure, delay) = (Failure::Status(status), Delay::seconds(1));
        assert_eq!(
            judge(status),
            Verdict::Retry {
                failure,
                wait: Some(Wait { delay, queue: delay }),
                isolated: false,
                doubted: false,
                retries_left: 3
            }
        );
    }
}

#[test]
fn a_break_counts_unless_the_app_crashed_or_is_stopping() {
    let isolated = History { isolated: true, ..History::default() };
    let judge = |history, around| policy(3).judge(history, Outcome::Broken, around, NOW);
    let fresh = History::default();
    let last = History { retry_count: 3, ..History::default() };
    let [few, crash] = [Breakage::Few, Breakage::Crash].map(|breakage| Circumstances { breakage, ..CALM });
    assert!(matches!(judge(&fresh, CALM), Verdict::Retry { isolated: false, .. }));
    assert!(matches!(judge(&fresh, few), Verdict::Retry { isolated: false, .. }));
    assert!(matches!(judge(&last, CALM), Verdict::DeadLetter { .. }));
    assert!(matches!(judge(&isolated, crash), Verdict::Retry { isolated: true, .. }));
    let excused = Verdict::HandBack { isolated: true };
    assert_eq!([judge(&fresh, crash), judge(&last, few)], [excused; 2]);
    assert_eq!(judge(&isolated, Circumstances { draining: true, ..CALM }), excused);
}

#[test]
fn a_lease_that_runs_out_is_due_at_once_and_free_in_a_drain() {
    let judge = |around| policy(3).judge(&History::default(), Outcome::LeaseExpired, around, NOW);
    assert_eq!(
        judge(CALM),
        Verdict::Retry {
            failure: Failure::LeaseExpired,
            wait: None,
            isolated: false,
            doubted: false,
            retries_left: 3
        }
    );
    assert_eq!(judge(Circumstances { draining: true, ..CALM }), Verdict::HandBack { isolated: false });
}

#[test]
fn no_retry_is_set_or_made_past_the_max_age() {
    let policy = Policy { max_age: Some(Duration::from_secs(10)), ..policy(5) };
    let history = History { retry_count: 1, first_failed_at: Some(NOW), ..History::default() };
    let after = |seconds| NOW + Duration::from_secs(seconds);
    let judge = |seconds| policy.judge(&history, Outcome::TimedOut, CALM, after(seconds));
    assert!(matches!(judge(8), Verdict::Retry { .. }));
    assert_eq!(judge(9), Verdict::DeadLetter { failure: Some(Failure::Timeout), reason: DeadReason::TooOld });
    assert_eq!([10, 11].map(|seconds| policy.is_too_old(&history, after(seconds))), [false, true]);
}

#[test]
fn a_rejection_by_status_is_doubted_once_while_all_calls_fail() {
    let all_fail = Circumstances { all_fail: true, ..CALM };
    let (status, mut history) = (Answer::new(Outcome::status(422), String::new()), History::default());
    let is_believed = |retries, history: &History, outcome| {
        policy(retries).judge(history, outcome, all_fail, NOW).dead_reason() == Some(DeadReason::Rejected)
    };
    let told =
        Outcome::Answered(Reply { status: 422, action: Some(ActionHeader::DeadLetter), ..Reply::default() });
    assert!(is_believed(3, &history, told) && is_believed(0, &history, status.outcome));
    assert!(is_believed(3, &History { replay_count: 1, ..History::default() }, status.outcome));

    policy(3).judge(&history, status.outcome, all_fail, NOW).record(&mut history, &status, all_fail, NOW);
    assert_eq!((history.retry_count, history.doubted), (1, true));
    assert!(is_believed(3, &history, status.outcome));
}

#[test]
fn retry_after_on_an_overload_never_shortens_the_delay() {
    let policy = Policy::retrying(Schedule::listed(&[Delay::seconds(60)], 3));
    let delay = |status, seconds| {
        let reply = Reply { status, retry_after: Some(Duration::from_secs(seconds)), ..Reply::default() };
        match policy.judge(&History::default(), Outcome::Answered(reply), CALM, NOW) {
            Verdict::Retry { wait, .. } => Wait::length(wait).as_secs(),
            other => panic!("{other:?}"),
        }
    };
    assert_eq!([delay(429, 1), delay(503, 1), delay(503, 90), delay(500, 1)], [60, 60, 90, 1]);
}
