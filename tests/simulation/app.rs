//! A model of the app: it answers calls, takes leases, pulls, and crashes.

use std::time::Duration;

use super::World;
use super::broker::number;
use super::scenario::{Fault, Kind, pick};
use crate::config::Mode;
use crate::policy::{Answer, CallResult, Decision, Outcome};
use crate::queue::{Call, DeliveryId, Event, PullRequest, Recipient, Request, RequestId, Response, Sent};

/// The responses to requests about leases are not looked at.
const LEASE_REQUEST: RequestId = 0;

fn ids(messages: &[Sent]) -> Vec<DeliveryId> {
    messages.iter().map(|sent| sent.receipt.delivery).collect()
}

impl World {
    pub fn call(&mut self, replica: usize, Call { mut messages, recipient }: Call) {
        // Now and then, not all fit.
        if messages.len() > 1 && self.scenario.leasing > self.random.f64() {
            self.tell(replica, Event::NotSent(ids(&messages.split_off(1))));
        }
        let call = self.check_call(replica, &messages);
        let takes = self.scenario.slowest_call.mul_f64(self.random.f64());
        if let Recipient::Puller { request, .. } = recipient {
            return self.hand_out(replica, call, messages, request, takes);
        }
        let reaches = !self.has(Fault::AppAway, replica) && !self.has(Fault::AppDeaf, replica);
        let (crashes, joined_others) =
            (self.replicas[replica].app_crashes, self.replicas[replica].calls.len() > 1);
        self.later(replica, takes, move |world| {
            let broken = world.replicas[replica].app_crashes != crashes;
            let outcome = match () {
                () if !reaches => Outcome::Unreachable,
                () if broken => Outcome::Broken,
                () => world.serve(replica, &messages, takes),
            };
            let overlapped =
                joined_others || world.ledger.calls[call + 1..].iter().any(|it| it.replica == replica);
            world.end_call(replica, call, &messages, CallResult { overlapped, ..result(outcome) });
        });
    }

    fn end_call(&mut self, replica: usize, call: usize, messages: &[Sent], result: CallResult) {
        if self.replicas[replica].calls.remove(&call).is_some() {
            if matches!(result.answer.outcome, Outcome::Leased(_)) {
                self.replicas[replica].leases.extend(ids(messages));
            }
            self.tell(replica, Event::CallEnded(ids(messages), result));
        }
    }

    fn kind(&self, replica: usize, sent: &Sent) -> Kind {
        let own = self.scenario.messages[number(&sent.message.properties)].kind;
        if self.has(Fault::AppFailing, replica) { own.max(Kind::Failing) } else { own }
    }

    fn serve(&mut self, replica: usize, messages: &[Sent], takes: Duration) -> Outcome {
        match messages.iter().map(|sent| self.kind(replica, sent)).max().unwrap() {
            Kind::Killer => {
                self.replicas[replica].app_crashes += 1;
                self.suffer(Fault::AppAway, replica, Duration::from_secs(1));
                Outcome::Broken
            }
            _ if self.scenario.leasing > self.random.f64() => {
                // The work may be done before the 202 has arrived.
                let work = pick(&mut self.random, [None, Some(takes)]);
                messages.iter().for_each(|sent| self.work_on_lease(replica, sent, work));
                Outcome::Leased(self.scenario.timeout())
            }
            Kind::Failing => Outcome::status(500),
            Kind::Good => {
                self.ledger.accepted.extend(messages.iter().map(|sent| number(&sent.message.properties)));
                Outcome::status(200)
            }
        }
    }

    fn work_on_lease(&mut self, replica: usize, sent: &Sent, takes: Option<Duration>) {
        let (number, receipt) = (number(&sent.message.properties), sent.receipt);
        let decision = match self.kind(replica, sent) {
            Kind::Good => Decision::Ack,
            Kind::Failing => Decision::Retry(None),
            Kind::Killer => return,
        };
        if self.scenario.leasing > self.random.f64() {
            self.tell(replica, Event::Requested(LEASE_REQUEST, Request::ExtendLease(receipt, None)));
        }
        let finish = move |world: &mut Self| {
            world.ledger.accepted.extend((decision == Decision::Ack).then_some(number));
            let request = Request::EndLease(receipt, Answer::told(decision, None, String::new()));
            world.tell(replica, Event::Requested(LEASE_REQUEST, request));
        };
        match takes {
            Some(takes) => self.later(replica, takes, finish),
            None => finish(self),
        }
    }
}

/// Pulling.
impl World {
    pub fn start_pullers(&mut self, replica: usize) {
        if self.scenario.mode == Mode::Pull {
            self.scenario.pullers.clone().into_iter().for_each(|max| self.pull(replica, max, Duration::ZERO));
        }
    }

    fn pull(&mut self, replica: usize, max: usize, pause: Duration) {
        self.later(replica, pause, move |world| {
            world.scheduled += 1;
            let (id, wait) = (world.scheduled, Duration::from_secs(pick(&mut world.random, [0, 1, 20])));
            world.replicas[replica].pulls.insert(id, max);
            world.tell(replica, Event::Requested(id, Request::Pull(PullRequest { max, wait, lease: None })));
        });
    }

    pub fn responded(&mut self, replica: usize, request: RequestId, response: Response) {
        if request != LEASE_REQUEST {
            let max = self.replicas[replica].pulls.remove(&request).expect("a second response");
            assert_ne!(response, Response::NotPulled);
            self.pull(replica, max, Duration::from_millis(100));
        }
    }

    fn hand_out(
        &mut self,
        replica: usize,
        call: usize,
        messages: Vec<Sent>,
        request: RequestId,
        takes: Duration,
    ) {
        let max = self.replicas[replica].pulls.remove(&request).expect("a second response");
        assert!(messages.len() <= max, "more than was asked for");
        self.soon(replica, move |world| {
            if world.has(Fault::AppDeaf, replica) {
                world.replicas[replica].calls.remove(&call);
                world.tell(replica, Event::NotSent(ids(&messages)));
                return world.pull(replica, max, Duration::from_millis(100));
            }
            world.end_call(replica, call, &messages, result(Outcome::Leased(world.scenario.timeout())));
            messages.iter().for_each(|sent| world.work_on_lease(replica, sent, Some(takes)));
            world.pull(replica, max, takes);
        });
    }
}

fn result(outcome: Outcome) -> CallResult {
    CallResult::without_call(outcome, "as the model has it".to_owned())
}
