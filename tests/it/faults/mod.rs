//! Faults under load, and one ledger that accounts for every message.
//!
//! `FAULT_SEED` picks the faults and their order. `FAULT_COUNT` and `FAULT_MESSAGES` lengthen a run.

mod app_logic;
mod app_process;
mod inject;
mod ledger;
mod load;
mod memory_cap;
mod no_copies;
mod node_down;
mod publishing;
mod resubscribing;
mod rig;
mod stalls;

use inject::Fault;
use rig::Rig;

/// A replica that no fault restarts may grow by this much after the first quarter of a run.
const MAX_GROWTH_KIB: usize = 8 * 1024;

#[test]
fn one_node_loses_nothing() {
    run(1, Fault::ON_ONE_NODE);
}

#[test]
fn three_nodes_lose_nothing() {
    run(3, Fault::ON_A_CLUSTER);
}

fn run(nodes: usize, kinds: &[Fault]) {
    app_process::serve_if_asked();
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (seed, count) = (setting("FAULT_SEED", 1), setting("FAULT_COUNT", kinds.len()));
    let messages = setting("FAULT_MESSAGES", 1000 * count);
    let mut random = fastrand::Rng::with_seed(seed as u64);
    // Each kind comes once before any comes again.
    let mut faults = Vec::new();
    while faults.len() < count {
        let mut round = kinds.to_vec();
        random.shuffle(&mut round);
        faults.extend(round);
    }

    let mut rig = Rig::new(nodes, random);
    let mut memory = Vec::new();
    for (number, fault) in (1..=count).zip(faults) {
        let began = std::time::Instant::now();
        rig.load.raise_to(messages * number / count);
        rig.inject(fault);
        rig.await_health();
        memory.push(rig.survivor().memory("VmRSS"));
        println!("{number}/{count} {fault:?}, {:.1?}", began.elapsed());
    }
    let report = rig.finish();
    let (early, last) = (memory[count / 4], memory[count - 1]);
    println!(
        "RabbitMQ {}, {nodes} node(s), seed {seed}, {count} faults: {report}; memory {early} KiB, then {last} KiB",
        rig.vhost.node.fact("BROKER_VERSION"),
    );
    assert!(report.confirmed >= messages);
    assert!(report.violations.is_empty(), "{:#?}", &report.violations[..report.violations.len().min(20)]);
    assert!(last < early + MAX_GROWTH_KIB);
}
