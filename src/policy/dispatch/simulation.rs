//! A broker and an app on a virtual clock. Time moves only to the next event or the time that
//! dispatch asked for, so a missed wake-up shows as a message that never ends.

use std::collections::{BTreeMap, VecDeque};

use super::*;
use crate::message::History;
use crate::policy::{ANY_KEY, Circumstances, Decision, Delay, Policy, Schedule, Verdict, Wait};

/// A batch fares as its worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Good,
    Failing,
    Killer,
}

#[derive(Clone, Debug)]
pub struct Job {
    pub kind: Kind,
    pub history: History,
    pub redelivered: bool,
    pub key: Key,
    pub number: usize,
    lane: Lane,
    received: Option<Instant>,
}

impl Job {
    pub fn keyed(kind: Kind, key: Key) -> Self {
        Self { key, ..Self::new(kind, Lane::Source) }
    }

    pub fn new(kind: Kind, lane: Lane) -> Self {
        Self {
            kind,
            history: History::default(),
            redelivered: false,
            key: 0,
            number: 0,
            lane,
            received: None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Trouble {
    AppAway,
    AppFailing,
    Paused,
    Blocked,
    /// Passes its probes, and cannot be reached by any call.
    AppDeaf,
}

enum Event {
    Trouble(Trouble, bool),
    Probed,
    Subscribed(usize),
    Cancelled,
    /// With the number of crashes before the call began, and the call's number if it began alone.
    CallEnded(Vec<Job>, Ticket, u64, Option<usize>),
    Pull,
    LeaseEnded(Job, Loan),
    /// A copy is confirmed, and reaches the due queue after this long, if ever.
    Copied {
        job: Job,
        due_in: Option<Duration>,
        moved: bool,
    },
    Due(Job),
}

pub struct Call {
    pub at: Duration,
    pub lane: Lane,
    pub size: usize,
    pub both_lanes_had_work: bool,
    pub braked: bool,
}

pub struct World {
    dispatch: Dispatch<Job>,
    policy: Policy,
    random: fastrand::Rng,
    start: Instant,
    now: Instant,
    agenda: BTreeMap<(Instant, u64), Event>,
    scheduled: u64,
    queues: [VecDeque<Job>; 2],
    held: [usize; 2],
    consuming: bool,
    prefetch: usize,
    /// What an ordered queue has delivered and not had acked.
    unacked: BTreeMap<usize, Job>,
    troubles: [u32; 5],
    crashes: u64,
    running: Vec<bool>,
    requests: VecDeque<(usize, Instant)>,
    /// Each asks again when it is done with a message.
    pub pullers: usize,
    pub most_pulled: usize,
    pub slowest_call: Duration,
    pub hand_backs: usize,
    pub calls: Vec<Call>,
    pub accepted: Vec<Job>,
    pub dead: Vec<Job>,
}

impl World {
    pub fn new(limits: Limits, max_retries: u16, seed: u64, jobs: impl IntoIterator<Item = Job>) -> Self {
        let (now, mut queues) = (Instant::now(), [VecDeque::new(), VecDeque::new()]);
        jobs.into_iter()
            .enumerate()
            .for_each(|(number, job)| queues[job.lane as usize].push_back(Job { number, ..job }));
        Self {
            dispatch: Dispatch::new(limits, now),
            policy: Policy::retrying(Schedule::listed(&[Delay::seconds(1)], max_retries)),
            random: fastrand::Rng::with_seed(seed),
            start: now,
            now,
            agenda: BTreeMap::new(),
            scheduled: 0,
            queues,
            held: [0; 2],
            consuming: false,
            prefetch: 0,
            unacked: BTreeMap::new(),
            troubles: [0; 5],
            crashes: 0,
            running: Vec::new(),
            requests: VecDeque::new(),
            pullers: 3,
            most_pulled: 5,
            slowest_call: Duration::from_millis(2),
            hand_backs: 0,
            calls: Vec::new(),
            accepted: Vec::new(),
            dead: Vec::new(),
        }
    }

    pub fn suffer(&mut self, trouble: Trouble, from: Duration, length: Duration) {
        self.after(from, Event::Trouble(trouble, true));
        self.after(from + length, Event::Trouble(trouble, false));
    }

    fn has(&self, trouble: Trouble) -> bool {
        self.troubles[trouble as usize] > 0
    }

    fn after(&mut self, wait: Duration, event: Event) {
        self.scheduled += 1;
        self.agenda.insert((self.now + wait, self.scheduled), event);
    }

    fn soon(&mut self, event: Event) {
        let wait = Duration::from_micros(self.random.u64(1..3000));
        self.after(wait, event);
    }

    /// Until every message is accepted or dead.
    pub fn run(&mut self) {
        let total = self.queues[0].len() + self.queues[1].len();
        if self.dispatch.pulled() {
            (0..self.pullers).for_each(|_| self.soon(Event::Pull));
        }
        while self.accepted.len() + self.dead.len() < total {
            self.deliver();
            loop {
                let both_lanes_had_work =
                    [Lane::Source, Lane::Due].iter().all(|lane| self.dispatch.lanes.has(*lane));
                let Some(step) = self.dispatch.next_step(self.now) else { break };
                self.take(step, both_lanes_had_work);
            }
            assert!(self.dispatch.unacked() <= 4 * self.dispatch.limits.prefetch);
            let next_event = self.agenda.keys().next().map(|(at, _)| *at);
            self.now = next_event.into_iter().chain(self.dispatch.wake_at(self.now)).min().expect("stuck");
            assert!(self.now - self.start < Duration::from_secs(864_000), "a message never ended");
            if next_event == Some(self.now) {
                let (_, event) = self.agenda.pop_first().unwrap();
                self.handle(event);
            }
        }
    }

    fn deliver(&mut self) {
        for lane in [Lane::Source, Lane::Due] {
            while self.consuming && self.held[lane as usize] < self.prefetch {
                let Some(job) = self.queues[lane as usize].pop_front() else { break };
                self.held[lane as usize] += 1;
                let need = Need::of(&job.history, job.redelivered);
                let job = Job { lane, received: Some(self.now), ..job };
                if self.dispatch.limits.in_place {
                    self.unacked.insert(job.number, job.clone());
                }
                let place = self.place(&job);
                self.dispatch.received(job, place, need, self.now);
            }
        }
    }

    fn place(&self, job: &Job) -> Place {
        if self.dispatch.limits.in_place { Place::Key(job.key) } else { Place::Lane(job.lane) }
    }

    fn ack(&mut self, job: &Job) {
        self.held[job.lane as usize] -= 1;
        self.unacked.remove(&job.number);
    }

    fn wait_again(&mut self, job: Job, delay: Duration) {
        // The relay remembers a holdup's count when its channel closes.
        self.unacked.entry(job.number).and_modify(|held| held.history = job.history.clone());
        let (place, need, since) = (self.place(&job), Need::of(&job.history, false), job.received.unwrap());
        self.dispatch.put_back(job, place, need, since, self.now + delay);
    }

    fn take(&mut self, step: Step<Job>, both_lanes_had_work: bool) {
        match step {
            Step::Probe => self.soon(Event::Probed),
            Step::Subscribe { prefetch } => self.soon(Event::Subscribed(prefetch)),
            Step::Cancel => self.soon(Event::Cancelled),
            Step::Move(job) => self.soon(Event::Copied { job, due_in: Some(Duration::ZERO), moved: true }),
            Step::HandBack(job) => {
                assert!(!self.consuming, "handed back to a live consumer");
                self.hand_backs += 1;
                self.soon(Event::Copied { job, due_in: Some(Duration::ZERO), moved: false });
            }
            Step::Call(job, ticket) => self.call(vec![job], ticket, both_lanes_had_work),
            Step::CallWith(jobs, ticket) => self.call(jobs, ticket, both_lanes_had_work),
        }
    }

    fn call(&mut self, jobs: Vec<Job>, ticket: Ticket, both_lanes_had_work: bool) {
        let limits = self.dispatch.limits;
        assert!(!self.has(Trouble::Paused));
        for job in &jobs {
            let apart = |earlier: &Job| earlier.key != job.key && ![earlier.key, job.key].contains(&ANY_KEY);
            assert!(self.unacked.range(..job.number).all(|(_, earlier)| apart(earlier)), "overtook its key");
            assert!(self.now - job.received.unwrap() <= limits.max_wait || self.has(Trouble::Blocked));
            assert!(
                jobs.len() == 1 || !(job.history.isolated || job.history.unbatched),
                "batched against its mark"
            );
        }
        let (at, braked) = (self.now - self.start, self.dispatch.calls.brake.engaged());
        self.calls.push(Call { at, lane: jobs[0].lane, size: jobs.len(), both_lanes_had_work, braked });
        if self.dispatch.pulled() {
            return self.hand_out(jobs, ticket);
        }

        self.running.push(jobs[0].history.isolated);
        assert!(self.running.len() <= limits.concurrency);
        assert!(self.running.len() == 1 || !self.running.contains(&true), "a marked call had company");
        let takes = self.slowest_call.mul_f64(self.random.f64());
        let life =
            if self.has(Trouble::AppAway) || self.has(Trouble::AppDeaf) { u64::MAX } else { self.crashes };
        self.after(
            takes,
            Event::CallEnded(jobs, ticket, life, (self.running.len() == 1).then_some(self.calls.len())),
        );
    }

    fn hand_out(&mut self, jobs: Vec<Job>, ticket: Ticket) {
        assert!(jobs.len() <= self.requests.pop_front().unwrap().0);
        self.report_requests();
        let takes = self.slowest_call.mul_f64(self.random.f64());
        self.dispatch.call_ended(ticket, Outcome::Leased(takes), false, self.now);
        for job in jobs {
            let loan = self.dispatch.leased();
            self.after(takes, Event::LeaseEnded(job, loan));
        }
        assert!(self.dispatch.leases() <= self.dispatch.limits.concurrency);
        self.after(takes, Event::Pull);
    }

    fn report_requests(&mut self) {
        let total = self.requests.iter().map(|(max, _)| max).sum();
        self.dispatch.set_requests(self.requests.front().map(|&first| Requests { first, total }), self.now);
    }

    fn handle(&mut self, event: Event) {
        let now = self.now;
        match event {
            Event::Trouble(trouble, begins) => {
                let count = &mut self.troubles[trouble as usize];
                *count = if begins { *count + 1 } else { *count - 1 };
                self.dispatch.set_paused(self.has(Trouble::Paused));
                self.dispatch.set_blocked(self.has(Trouble::Blocked));
            }
            Event::Probed => self.dispatch.probed(!self.has(Trouble::AppAway), now),
            Event::Subscribed(prefetch) => {
                (self.consuming, self.prefetch) = (true, prefetch);
                self.dispatch.subscribed(now);
            }
            Event::Cancelled => {
                self.consuming = false;
                while let Some((_, job)) = self.unacked.pop_last() {
                    self.held[0] -= 1;
                    self.queues[0].push_front(job);
                }
                self.dispatch.unsubscribed(now);
            }
            Event::CallEnded(jobs, ticket, life, number) => {
                self.call_ended(jobs, ticket, life, number == Some(self.calls.len()))
            }
            Event::Pull => {
                self.requests.push_back((self.random.usize(1..=self.most_pulled), now));
                self.report_requests();
            }
            Event::LeaseEnded(job, loan) => {
                let outcome = match job.kind {
                    Kind::Killer => Outcome::LeaseExpired,
                    Kind::Good if !self.has(Trouble::AppFailing) => Outcome::Told(Decision::Ack),
                    Kind::Good | Kind::Failing => Outcome::Told(Decision::Retry(None)),
                };
                self.dispatch.lease_ended(loan);
                self.dispatch.heard(outcome, now);
                self.judge(job, outcome, Circumstances::default());
            }
            event @ Event::Copied { .. } if self.has(Trouble::Blocked) => {
                self.after(Duration::from_millis(500), event)
            }
            Event::Copied { job, due_in, moved } => {
                self.ack(&job);
                if moved {
                    self.dispatch.moved()
                } else {
                    self.dispatch.settled(Some(self.place(&job)))
                }
                match due_in {
                    Some(wait) => self.after(wait, Event::Due(Job { redelivered: false, ..job })),
                    None => self.dead.push(job),
                }
            }
            Event::Due(job) => self.queues[Lane::Due as usize].push_back(job),
        }
    }

    fn call_ended(&mut self, jobs: Vec<Job>, ticket: Ticket, life: u64, alone: bool) {
        self.running.pop();
        let outcome = match jobs.iter().map(|job| job.kind).max().unwrap() {
            _ if life == u64::MAX => Outcome::Unreachable,
            _ if life != self.crashes => Outcome::Broken,
            Kind::Killer => {
                self.crashes += 1;
                self.troubles[Trouble::AppAway as usize] += 1;
                self.after(Duration::from_secs(1), Event::Trouble(Trouble::AppAway, false));
                Outcome::Broken
            }
            Kind::Good if !self.has(Trouble::AppFailing) => Outcome::status(200),
            Kind::Good | Kind::Failing => Outcome::status(500),
        };
        self.dispatch.call_ended(ticket, outcome, false, self.now);
        let around = Circumstances { alone, shared: jobs.len() > 1, ..Default::default() };
        jobs.into_iter().for_each(|job| self.judge(job, outcome, around));
    }

    fn judge(&mut self, mut job: Job, outcome: Outcome, around: Circumstances) {
        let ordered = self.dispatch.limits.in_place;
        job.history.unbatched |= around.shared && outcome.is_failure();
        let due_in = match self.policy.judge(&job.history, outcome, around, std::time::UNIX_EPOCH) {
            Verdict::Ack(_) => {
                self.ack(&job);
                self.dispatch.settled(Some(self.place(&job)));
                return self.accepted.push(job);
            }
            Verdict::Retry { wait, isolated, .. } => {
                job.history = History { retry_count: job.history.retry_count + 1, isolated, ..job.history };
                if ordered {
                    return self.wait_again(job, Wait::length(wait));
                }
                Some(Wait::length(wait))
            }
            Verdict::HandBack { isolated } => {
                job.history.isolated = isolated;
                if ordered || self.dispatch.stopping() {
                    return self.wait_again(job, Duration::ZERO);
                }
                Some(Duration::ZERO)
            }
            Verdict::DeadLetter { .. } => None,
            Verdict::Unbatch => return self.wait_again(job, Duration::ZERO),
            Verdict::Lease(_) => unreachable!(),
        };
        self.soon(Event::Copied { job, due_in, moved: false });
    }
}
