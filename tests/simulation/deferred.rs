//! A model of the queues of deferred messages, and of the queue monitor that counts them.

use std::time::{Duration, UNIX_EPOCH};

use super::World;
use super::scenario::Fault;
use crate::message::{Lane, RawMessage, Value, parse_rfc3339};
use crate::policy::DeferredQueue;
use crate::queue::{Census, Event};

impl World {
    pub fn defer(&mut self, queue: DeferredQueue, raw: RawMessage) {
        self.check_deferral(queue, &raw);
        self.scheduled += 1;
        let place = (queue, self.scheduled);
        self.change_deferred(|world| world.deferred.insert(place, raw));
        self.after(queue.ttl.duration(), move |world| {
            if let Some(raw) = world.change_deferred(|world| world.deferred.remove(&place)) {
                world.broker.enqueue(Lane::Due, raw, 0);
            }
        });
    }

    /// A copy can be slow to reach the broker, and its wait starts then.
    fn check_deferral(&self, queue: DeferredQueue, raw: &RawMessage) {
        let stamp = raw.properties.header("x-retry-deferred-at").and_then(Value::as_bytes).expect("no stamp");
        let since = parse_rfc3339(str::from_utf8(stamp).unwrap()).unwrap();
        let waited = self.now - self.start - since.duration_since(UNIX_EPOCH).unwrap();
        let delays: Duration = self.scenario.faults.iter().map(|(.., length)| *length).sum();
        let bound = self.scenario.max_deferral.duration() + delays + Duration::from_secs(6);
        assert!(waited + queue.ttl.duration() <= bound, "deferred past its bound");
    }

    pub fn take(&mut self, replica: usize, queue: DeferredQueue) {
        self.soon(replica, move |world| {
            let first = world.deferred.range((queue, 0)..=(queue, u64::MAX)).next().map(|(place, _)| *place);
            let first = first.filter(|_| !world.has(Fault::LostConnection, replica));
            let raw = first.and_then(|place| world.change_deferred(|world| world.deferred.remove(&place)));
            let delivery = raw.map(|raw| Box::new(world.broker.get(replica, raw, world.now)));
            world.tell(replica, Event::Taken(delivery));
        });
    }

    fn census(&self) -> Census {
        let queues = self.scenario.spec().usual_policy.deferred_queues().collect::<Vec<_>>().into_iter();
        let holds_any = |queue: &_| self.deferred.range((*queue, 0)..=(*queue, u64::MAX)).next().is_some();
        Census { deferred: queues.filter(holds_any).collect() }
    }

    pub fn count(&mut self) {
        (0..self.replicas.len()).for_each(|replica| self.tell(replica, Event::Counted(self.census())));
    }

    /// Counting for ever would hide a missed wake-up, so it is done only for a while after a change.
    fn change_deferred<T>(&mut self, change: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.census().deferred;
        let result = change(self);
        if self.census().deferred != before {
            let lag = Duration::from_millis(self.random.u64(..3000));
            [lag, lag + Duration::from_secs(12)].into_iter().for_each(|wait| self.after(wait, Self::count));
        }
        result
    }
}
