//! Where `doctor` says that dead letters go, against where the broker sends them.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::Value as Json;

use super::doctor::{examine_export, examine_live};
use crate::support::*;

const EXCHANGES: [(&str, &str); 9] = [
    ("d1", "direct"),
    ("d2", "direct"),
    ("t1", "topic"),
    ("t2", "topic"),
    ("f", "fanout"),
    ("h1", "headers"),
    ("h2", "headers"),
    ("amq.topic", "topic"),
    ("amq.match", "headers"),
];
const KEYS: [&str; 8] = ["a", "b", "a.b", "a.b.a", "", "a.*", "sink1", "sink2"];
const PATTERNS: [&str; 9] = ["#", "*", "a.#", "#.a", "*.b", "a.*.a", "a.#.b", "b", ""];
const TOPOLOGIES: u64 = 4;
const SINKS: usize = 6;
const SOURCES: usize = 24;

/// A queue whose messages expire at once, and the only way into it: an exchange of the same name.
struct Source {
    name: String,
    /// What is published: keys with the values of the headers `p` and `q`.
    messages: Vec<(&'static str, [&'static str; 2])>,
}

struct Topology {
    rng: Rng,
    definitions: Json,
    sources: Vec<Source>,
}

impl Topology {
    fn generate(seed: u64) -> Self {
        let definitions = json!({"queues": [], "exchanges": [], "bindings": [], "policies": []});
        let mut topology = Self { rng: Rng::with_seed(seed), definitions, sources: Vec::new() };
        (0..SINKS).for_each(|n| topology.queue(&format!("sink{n}"), json!({"x-queue-type": "classic"})));
        EXCHANGES.into_iter().for_each(|(name, kind)| topology.router(name, kind));
        (0..SOURCES).for_each(|n| topology.source(n));
        for (priority, pattern) in (1..).zip(["^source", "e.?[05]$", r"^(?!source1)source\d+$", "7"]) {
            let mut definition = json!({"dead-letter-exchange": topology.target(), "message-ttl": 0});
            if topology.rng.bool() {
                definition["dead-letter-routing-key"] = json!(topology.pick(&KEYS));
            }
            // Each of these keeps the policy off one type of queue.
            match priority {
                3 => definition["delivery-limit"] = json!(5),
                4 => definition["queue-mode"] = json!("lazy"),
                _ => {}
            }
            topology.policy(pattern, "queues", priority, definition);
        }
        topology
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())]
    }

    fn target(&mut self) -> &'static str {
        match self.rng.u8(..12) {
            0 => "",
            1 => "missing",
            _ => self.pick(&EXCHANGES).0,
        }
    }

    fn add(&mut self, list: &str, item: Json) {
        self.definitions[list].as_array_mut().unwrap().push(item);
    }

    fn queue(&mut self, name: &str, arguments: Json) {
        self.add(
            "queues",
            json!({"name": name, "durable": true, "auto_delete": false, "arguments": arguments}),
        );
    }

    fn exchange(&mut self, name: &str, kind: &str, arguments: Json) {
        let exchange = json!({"name": name, "type": kind, "durable": true, "auto_delete": false, "arguments": arguments});
        self.add("exchanges", exchange);
    }

    fn bind(&mut self, source: &str, (kind, destination): (&str, &str), key: &str, arguments: Json) {
        let binding = json!({
            "source": source, "destination_type": kind, "destination": destination,
            "routing_key": key, "arguments": arguments,
        });
        self.add("bindings", binding);
    }

    fn policy(&mut self, pattern: &str, apply_to: &str, priority: i32, definition: Json) {
        let name = format!("policy{}", self.definitions["policies"].as_array().unwrap().len());
        let policy = json!({"name": name, "pattern": pattern, "apply-to": apply_to, "priority": priority, "definition": definition});
        self.add("policies", policy);
    }

    fn router(&mut self, name: &str, kind: &str) {
        let [by_argument, by_policy] =
            [(); 2].map(|()| json!({"alternate-exchange": self.pick(&EXCHANGES).0}));
        if !name.starts_with("amq.") {
            let arguments = if self.rng.u8(..4) == 0 { by_argument } else { json!({}) };
            self.exchange(name, kind, arguments);
        }
        if self.rng.u8(..4) == 0 {
            self.policy(&format!("^{name}$"), "exchanges", 0, by_policy);
        }
        for _ in 0..self.rng.usize(1..5) {
            let key = self.pick(if kind == "topic" { &PATTERNS } else { &KEYS });
            let mut arguments = json!({});
            if kind == "headers" {
                arguments["x-match"] = json!(self.pick(&["all", "any", "all-with-x", "any-with-x"]));
                for header in ["p", "q", "x-never-sent"] {
                    if self.rng.bool() {
                        arguments[header] = json!(self.pick(&["1", "2"]));
                    }
                }
            }
            let (sink, exchange) = (format!("sink{}", self.rng.usize(..SINKS)), self.pick(&EXCHANGES).0);
            let destination = if self.rng.u8(..4) == 0 { ("exchange", exchange) } else { ("queue", &*sink) };
            self.bind(name, destination, key, arguments);
        }
    }

    fn source(&mut self, number: usize) {
        let name = format!("source{number}");
        let kind = if number % 10 == 7 { "quorum" } else { "classic" };
        // The policy's lower TTL wins.
        let mut arguments = json!({"x-queue-type": kind, "x-message-ttl": 3_600_000});
        if self.rng.u8(..4) > 0 {
            arguments["x-dead-letter-exchange"] = json!(self.target());
            if self.rng.bool() {
                arguments["x-dead-letter-routing-key"] = json!(self.pick(&KEYS));
            }
        }
        self.queue(&name, arguments);

        let all_headers = [["1", "1"], ["1", "2"], ["2", "1"], ["2", "2"]];
        let (key, headers) = (self.pick(&KEYS), self.pick(&all_headers));
        let (kind, key, arguments, messages) = match self.rng.u8(..4) {
            0 => (
                "headers",
                "",
                json!({"p": headers[0], "q": headers[1]}),
                KEYS.map(|key| (key, headers)).to_vec(),
            ),
            1 => ("topic", "a.#", json!({}), ["a", "a.b", "a.b.a", "a.*"].map(|key| (key, headers)).to_vec()),
            _ => ("direct", key, json!({}), all_headers.map(|headers| (key, headers)).to_vec()),
        };
        self.exchange(&name, kind, json!({}));
        self.bind(&name, ("queue", &name), key, arguments);
        self.sources.push(Source { name, messages });
    }
}

fn names(list: &Json) -> BTreeSet<String> {
    list.as_array().unwrap().iter().map(|name| name.as_str().unwrap().to_owned()).collect()
}

/// Returns how many messages had one possible outcome, by whether that was to reach a queue.
fn compare(seed: u64) -> [usize; 2] {
    let (vhost, topology) = (Vhost::empty(), Topology::generate(seed));
    vhost.import(topology.definitions);
    let operator_policy =
        json!({"pattern": "^source1", "apply-to": "queues", "definition": {"max-length": 100}});
    vhost.manage("PUT", "operator-policies", "cap", operator_policy);

    let queues = examine_export(&vhost, "definitions").1["queues"].take();
    assert_eq!(
        examine_export(&vhost, &format!("definitions/{}", vhost.name)).1["queues"],
        queues,
        "seed {seed}"
    );
    assert_eq!(examine_live(&vhost, "").1["queues"], queues, "seed {seed}");
    let reported =
        |name: &str| queues.as_array().unwrap().iter().find(|queue| queue["name"] == name).unwrap();

    // The broker names the policies that it chose once its statistics have caught up.
    until(&format!("the broker has chosen the same policies for seed {seed}"), || {
        let listed = vhost.node.manage("GET", &format!("queues/{}", vhost.name), Json::Null);
        listed.as_array().unwrap().iter().all(|queue| {
            let chosen = |value: &Json| value.as_str().filter(|name| !name.is_empty()).map(str::to_owned);
            let ours = reported(queue["name"].as_str().unwrap());
            [("policy", "policy"), ("operator_policy", "operatorPolicy")]
                .iter()
                .all(|(theirs, key)| chosen(&queue[theirs]) == chosen(&ours[key]))
        })
    });

    let mut predictions = BTreeMap::new();
    for Source { name, messages } in &topology.sources {
        let route = &reported(name)["deadLetters"][0];
        for (number, (key, [p, q])) in messages.iter().enumerate() {
            let id = format!("{name}/{number}");
            let raw = message(&id).with_header("p", Value::text(p)).with_header("q", Value::text(q));
            vhost.client().publish(name, key.as_bytes(), [raw]).unwrap();
            predictions.insert(id, (names(&route["alwaysTo"]), names(&route["maybeTo"])));
        }
    }
    for Source { name, .. } in &topology.sources {
        vhost.await_depth(name, 0);
    }
    let mut arrived = BTreeMap::<String, BTreeSet<String>>::new();
    until(&format!("every certain dead letter of seed {seed} has arrived"), || {
        for sink in (0..SINKS).map(|n| format!("sink{n}")) {
            while let Some(raw) = vhost.client().get(&sink, true).unwrap() {
                arrived.entry(String::from_utf8(raw.body.into()).unwrap()).or_default().insert(sink.clone());
            }
        }
        predictions.iter().all(|(id, (always, _))| always.is_subset(arrived.entry(id.clone()).or_default()))
    });

    let mut certain = [0; 2];
    for (id, (always, maybe)) in &predictions {
        assert!(arrived[id].is_subset(&(always | maybe)), "seed {seed}: {id} reached {:?}", arrived[id]);
        certain[usize::from(!always.is_empty())] += usize::from(maybe.is_empty());
    }
    certain
}

#[test]
fn dead_letters_go_where_doctor_says_on_generated_topologies() {
    // Side by side, since each waits for the broker's statistics.
    let comparisons: Vec<_> = (0..TOPOLOGIES).map(|seed| std::thread::spawn(move || compare(seed))).collect();
    let counts = comparisons.into_iter().map(|comparison| comparison.join().unwrap());
    let [nowhere, somewhere] = counts.fold([0; 2], |[a, b], [c, d]| [a + c, b + d]);
    println!("With one possible outcome: {somewhere} messages that arrive, and {nowhere} that do not.");
    // Saying "maybe" to everything must not pass.
    assert!(nowhere.min(somewhere) as u64 >= 10 * TOPOLOGIES);
}
