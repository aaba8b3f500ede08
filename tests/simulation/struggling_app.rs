//! A model of an app that is overloaded or half broken, or that gets bad messages.

use std::time::Duration;

use super::World;
use super::broker::number;
use crate::policy::{Answer, Breakage, CallResult, DYING_TIME, Decision, Outcome};
use crate::queue::{Event, Request, Sent};

/// In place of a status, for a call that gets no answer.
pub const HANGS: u16 = 0;

/// In place of a status, for a call whose worker is killed.
pub const BREAKS: u16 = 1;

/// How long the sidecar takes to check that the app is still there.
const CHECK: Duration = Duration::from_millis(50);

/// How long a refusal takes.
const AT_ONCE: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug)]
pub enum Struggle {
    /// Past this many calls at once, it answers with this status.
    Capacity(usize, u16),
    /// It runs one call at a time, in order, even those whose caller has timed out.
    OneWorker,
    /// It answers this share of its calls with this status.
    Random(f64, u16),
    /// It fails the calls that this picks by message number and chance, after 1.5 s and with this status.
    Late(fn(usize, f64) -> bool, u16),
    /// The status for a message's number and retry count.
    Messages(fn(usize, u64) -> u16),
}

#[derive(Clone, Copy, Debug)]
pub struct StrugglingApp {
    pub struggle: Struggle,
    pub until: Duration,
    /// Each call takes from 80% to 120% of this.
    pub latency: Duration,
    pub timeout: Duration,
}

impl World {
    /// The status for these messages, and when it comes.
    fn struggle(&mut self, app: StrugglingApp, replica: usize, messages: &[Sent]) -> (u16, Duration) {
        let (now, takes) = (self.now, app.latency.mul_f64(0.8 + 0.4 * self.random.f64()));
        let work = &mut self.replicas[replica].work_ends;
        work.retain(|end| *end > now);
        let (status, takes) = match app.struggle {
            _ if now - self.start >= app.until => (200, takes),
            Struggle::Capacity(calls, status) if work.len() >= calls => return (status, AT_ONCE),
            Struggle::Capacity(..) => (200, takes),
            Struggle::OneWorker => (200, work.last().map_or(takes, |end| *end + takes - now)),
            Struggle::Random(share, status) => (if self.random.f64() < share { status } else { 200 }, takes),
            Struggle::Late(picks, status)
                if picks(number(&messages[0].message.properties), self.random.f64()) =>
            {
                (status, Duration::from_millis(1500))
            }
            Struggle::Late(..) => (200, takes),
            Struggle::Messages(status) => {
                let each =
                    |sent: &Sent| status(number(&sent.message.properties), sent.message.history.retry_count);
                (messages.iter().map(each).find(|status| *status != 200).unwrap_or(200), takes)
            }
        };
        work.push(now + takes);
        if status == HANGS || takes > app.timeout { (HANGS, app.timeout) } else { (status, takes) }
    }

    fn accept(&mut self, messages: &[Sent]) {
        self.ledger.accepted.extend(messages.iter().map(|sent| number(&sent.message.properties)));
        self.ledger.last_accepted_at = self.now - self.start;
    }

    pub fn struggle_with_call(
        &mut self,
        app: StrugglingApp,
        replica: usize,
        call: usize,
        messages: Vec<Sent>,
    ) {
        let (status, takes) = self.struggle(app, replica, &messages);
        self.later(replica, takes, move |world| {
            if status == 200 {
                world.accept(&messages);
            } else if status == BREAKS {
                return world.break_call(replica, call, messages, takes);
            }
            let outcome = if status == HANGS { Outcome::TimedOut } else { Outcome::status(status) };
            let result = CallResult { took: Some(takes), ..CallResult::without_call(outcome, String::new()) };
            world.end_call(replica, call, &messages, result);
        });
    }

    fn break_call(&mut self, replica: usize, call: usize, messages: Vec<Sent>, took: Duration) {
        let (at, in_flight) = (self.now, self.replicas[replica].calls.len());
        self.replicas[replica].breaks.push(at);
        self.later(replica, DYING_TIME + CHECK, move |world| {
            let breakage = Breakage::of(at, in_flight, &world.replicas[replica].breaks);
            let broken = CallResult::without_call(Outcome::Broken, String::new());
            world.end_call(replica, call, &messages, CallResult { took: Some(took), breakage, ..broken });
        });
    }

    /// A worker has no statuses: it asks for a retry whatever went wrong.
    pub fn struggle_with_lease(&mut self, app: StrugglingApp, replica: usize, sent: Sent) {
        let messages = [sent];
        let (status, takes) = self.struggle(app, replica, &messages);
        let decision = match status {
            HANGS | BREAKS => return,
            200 => Decision::Ack,
            _ => Decision::Retry(None),
        };
        self.later(replica, takes, move |world| {
            if status == 200 {
                world.accept(&messages);
            }
            let request = Request::EndLease(messages[0].receipt, Answer::told(decision, None, String::new()));
            world.tell(replica, Event::Requested(super::app::UNTRACKED, request));
        });
    }
}
