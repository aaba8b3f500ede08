//! Brokers, a TCP relay before each, three replicas, the app and the load.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::app_process::AppProcess;
use super::ledger::{MAX_DEFERRAL, MAX_RETRIES, Report};
use super::load::Load;
use crate::support::*;

/// A short consumer timeout, and quick second tries where the broker would wait for minutes.
const BROKER_SETTINGS: &str = "{consumer_timeout, 6000}, {channel_tick_interval, 1000}, \
                               {dead_letter_worker_publisher_confirm_timeout, 3000}, {collect_statistics_interval, 1000}";

pub const DELAYS: [&str; 2] = ["100ms", "300ms"];
pub const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// Messages count as lost once none has ended for this long, with every fault healed.
const SILENCE: Duration = Duration::from_secs(90);

/// The replica that logs in with an OAuth 2 token.
pub const WITH_TOKEN: usize = 1;
pub const LONG_LIVED: u64 = 24 * 3600;

pub fn issue_token(setup: &Setup, seconds: u64) -> PathBuf {
    setup.file("token", &token("backstop", Token::ALL_SCOPES, seconds).text)
}

/// A queue's name says what it is.
pub fn is_ordered(queue: &str) -> bool {
    queue.starts_with("ordered-")
}

pub fn arguments(queue: &str) -> serde_json::Value {
    json!({"x-queue-type": queue.rsplit('-').next()})
}

pub struct Rig {
    pub random: fastrand::Rng,
    pub load: Load,
    /// The first is never stopped. Only the last knows the broker's consumer timeout, which is
    /// too short for it to accept an ordered queue.
    pub replicas: Vec<(Setup, Sidecar)>,
    pub app: AppProcess,
    pub queues: Vec<&'static str>,
    pub proxies: Vec<Proxy>,
    pub vhost: Vhost,
    pub nodes: Vec<PrivateNode>,
}

impl Rig {
    pub fn new(node_count: usize, mut random: fastrand::Rng) -> Self {
        let mut nodes = Vec::new();
        for _ in 0..node_count {
            nodes.push(PrivateNode::with_oauth(BROKER_SETTINGS, nodes.first()));
        }
        let vhost = Vhost::on(nodes[0].node.clone());
        let ports: Vec<_> = nodes.iter().map(|private| private.node.amqp_port()).collect();
        let proxies: Vec<_> = ports.iter().copied().map(Proxy::to).collect();
        // A classic queue is down with its node, which says nothing about Backstop.
        let queues = if node_count == 1 {
            vec![
                "classic",
                "quorum",
                "ordered-classic",
                "ordered-quorum",
                "batch-classic",
                "lease-classic",
                "pull-quorum",
            ]
        } else {
            vec!["quorum", "ordered-quorum", "batch-quorum", "lease-quorum", "pull-quorum"]
        };
        let mut policies = json!({});
        for &queue in &queues {
            // With the broker's defaults, so that on 4.x a quorum queue has a delivery limit.
            vhost.declare(queue, arguments(queue));
            policies[queue] = json!({"prefetch": 64, "timeout": "3s", "retry": {"maxRetries": MAX_RETRIES, "delays": DELAYS}});
            if is_ordered(queue) {
                policies[queue]["ordered"] = json!({"key": {"header": "key"}});
                policies[queue]["retry"]["delays"] = json!(["20ms"]);
            } else if queue.starts_with("batch-") {
                policies[queue]["batch"] = json!({"maxSize": 16, "maxWait": "20ms"});
            } else if queue.starts_with("pull-") {
                policies[queue]["pull"] = json!(true);
            }
            if !is_ordered(queue) {
                policies[queue]["retry"]["maxDeferral"] = json!(format!("{}s", MAX_DEFERRAL.as_secs()));
            }
        }

        let controls = [(); 3].map(|()| Address::free_port().port());
        let app = AppProcess::new(&["pull-quorum"], &controls);
        let user = vhost.add_user("secret", [".*"; 3]);
        let replica = |index: usize| {
            let urls = proxies
                .iter()
                .cycle()
                .skip(index)
                .take(node_count)
                .map(|proxy| vhost.url_via(proxy.port()) + "?heartbeat=2");
            let mut policies = policies.clone();
            policies.as_object_mut().unwrap().retain(|queue, _| index != 2 || !is_ordered(queue));
            let setup =
                Setup::between(urls.collect(), &format!("{}/{}", app.url(), controls[index]), policies)
                    .set("listen/control", json!(format!("127.0.0.1:{}", controls[index])))
                    .set("shutdownTimeout", json!(format!("{}s", SHUTDOWN_TIMEOUT.as_secs())))
                    .set("broker/consumerTimeout", json!(if index == 2 { "6s" } else { "30m" }))
                    .env("BACKSTOP_BROKER_USERNAME", user);
            let setup = if index == WITH_TOKEN {
                let file = issue_token(&setup, LONG_LIVED);
                setup.set("broker/passwordFile", json!(file))
            } else {
                setup.env("BACKSTOP_BROKER_PASSWORD", "secret")
            };
            let sidecar = setup.ready();
            (setup, sidecar)
        };
        // The first to start takes the locks, and should be one that gets killed.
        let mut replicas: Vec<_> = (0..3).rev().map(replica).collect();
        replicas.reverse();
        let load = Load::start(ports, vhost.name.clone(), queues.clone(), random.fork());
        Self { random, load, replicas, app, queues, proxies, vhost, nodes }
    }

    pub fn survivor(&self) -> &Sidecar {
        &self.replicas[0].1
    }

    pub fn sidecars(&self) -> impl Iterator<Item = &Sidecar> {
        self.replicas.iter().map(|(_, sidecar)| sidecar)
    }

    fn queue_statuses(&self) -> impl Iterator<Item = serde_json::Value> {
        self.sidecars().flat_map(|sidecar| sidecar.whole_status()["queues"].as_array().unwrap().clone())
    }

    /// A counter of the status, over all replicas and queues.
    pub fn total(&self, counter: &str) -> u64 {
        self.queue_statuses().map(|status| status[counter].as_u64().unwrap()).sum()
    }

    pub fn total_of(&self, queue: &str, counter: &str) -> u64 {
        let statuses = self.queue_statuses().filter(|status| status["name"] == queue);
        statuses.map(|status| status[counter].as_u64().unwrap()).sum()
    }

    #[track_caller]
    pub fn await_progress(&self) {
        let acked = self.total("acked");
        until("messages are accepted", || self.total("acked") > acked);
    }

    pub fn await_health(&self) {
        for sidecar in self.sidecars() {
            until("the replica is healthy", || {
                let status = sidecar.whole_status();
                status["ready"] == true
                    && status["queues"].as_array().unwrap().iter().all(|queue| queue["problem"].is_null())
            });
        }
        until("the load is on target", || self.load.is_on_target());
        self.await_progress();
    }

    /// Reads the app's record and empties the DLQs until every message below `limit` has ended.
    /// Returns false if some never do.
    pub fn reconcile(&mut self, limit: usize) -> bool {
        let mut client = self.vhost.connect();
        let (mut open, mut since) = (usize::MAX, Instant::now());
        while open > 0 && since.elapsed() < SILENCE {
            for queue in &self.queues {
                // The broker may close the whole connection over a queue that was just deleted.
                if self.empty_dlq(&mut client, queue).is_err() {
                    client = self.vhost.connect();
                }
            }
            let mut ledger = self.load.ledger();
            self.app.copy_new_calls_to(&mut ledger);
            if std::mem::replace(&mut open, ledger.open_before(limit)) != open {
                since = Instant::now();
            }
            drop(ledger);
            std::thread::sleep(Duration::from_millis(50));
        }
        open == 0
    }

    fn empty_dlq(&self, client: &mut Client, queue: &str) -> io::Result<()> {
        while let Some(dead) = client.get(&format!("{queue}.dlq"), true)? {
            self.load.ledger().died(dead.stamp("x-retry-id").parse().unwrap(), dead.stamp("x-dead-reason"));
        }
        Ok(())
    }

    pub fn finish(&mut self) -> Report {
        let issued = self.load.change_mix(|mix| mix.queues.clear());
        if !self.reconcile(issued) {
            return self.load.ledger().report();
        }
        // Duplicates may still be on their way, and could yet break a rule.
        let mut client = self.vhost.connect();
        let working: Vec<_> = self
            .vhost
            .queues()
            .into_iter()
            .filter(|name| !name.ends_with(".dlq") && !name.contains(".lock"))
            .collect();
        until("the broker is empty", || {
            self.total("unacked") == 0 && working.iter().all(|name| client.count(name).unwrap().0 == 0)
        });
        self.replicas.iter_mut().for_each(|(_, sidecar)| sidecar.stop());
        self.reconcile(0);
        self.load.ledger().report()
    }
}
