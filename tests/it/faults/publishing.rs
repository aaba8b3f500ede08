//! An app that publishes without a break while a node is lost.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use super::rig::Rig;
use crate::support::*;

const PUBLISHERS: usize = 4;
const ON_EACH_SIDE: usize = 100;

/// Lets the publishers end when the test fails, too.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

impl Rig {
    /// The node that `lose` takes away is the one published to, and leads the queue.
    pub fn publishing_through(&self, lost: usize, lose: impl FnOnce()) {
        let began = Instant::now();
        let node = |step: usize| &self.nodes[(lost + step) % self.nodes.len()].node;
        let (vhost, queue) = (&self.vhost, format!("published-{}", fastrand::u32(..)));
        let quorum = json!({"durable": true, "arguments": {"x-queue-type": "quorum"}});
        node(0).manage("PUT", &format!("queues/{}/{queue}", vhost.name), quorum);
        let urls = (0..self.nodes.len()).map(|step| vhost.url_via(node(step).amqp_port())).collect();
        let sidecar =
            Setup::between(urls, &self.app.url(), json!({})).set("publish/exchanges", json!([""])).ready();
        sidecar.await_publishing_nodes(self.nodes.len());

        let (answers, stopped) = (Mutex::new(Vec::new()), AtomicBool::new(false));
        let confirmed = || {
            let answers = answers.lock().unwrap();
            answers
                .iter()
                .filter(|answer: &&Published| answer.status == 200)
                .map(Published::id)
                .collect::<Vec<_>>()
        };
        std::thread::scope(|scope| {
            let _stop = Stop(&stopped);
            for _ in 0..PUBLISHERS {
                scope.spawn(|| {
                    while !stopped.load(SeqCst) {
                        let answer =
                            sidecar.publish(json!({"exchange": "", "routingKey": queue, "body": ""}));
                        answers.lock().unwrap().push(answer);
                        std::thread::sleep(Duration::from_millis(25));
                    }
                });
            }
            until("publishes are confirmed", || confirmed().len() >= ON_EACH_SIDE);
            lose();
            let before = confirmed().len();
            until("publishes are confirmed again", || confirmed().len() >= before + ON_EACH_SIDE);
        });

        let mut client = Client::connect(node(1).amqp_port(), &vhost.name).unwrap();
        let ids: Vec<_> = std::iter::from_fn(|| client.get(&queue, true).unwrap())
            .map(|raw| String::from_utf8(raw.properties.message_id.unwrap().into()).unwrap())
            .collect();
        let (found, confirmed) = (ids.iter().collect::<HashSet<_>>(), confirmed());
        let missing: Vec<_> = confirmed.iter().filter(|id| !found.contains(id)).collect();
        assert!(missing.is_empty(), "{missing:?}");
        let answers = answers.into_inner().unwrap();
        assert!(answers.iter().all(|answer| [200, 503].contains(&answer.status)));
        let (refused, duplicates) = (answers.len() - confirmed.len(), ids.len() - found.len());
        println!(
            "{} publishes confirmed and found, {refused} answered 503, {duplicates} duplicates, {:.1?}",
            confirmed.len(),
            began.elapsed()
        );
    }
}
