//! A replica declares its whole topology each time it subscribes, which can undo a fault unseen.

use super::rig::Rig;
use crate::support::*;

#[test]
fn a_deleted_exchange_that_a_new_subscription_restores_is_deleted_again() {
    // The first queue of each replica's status.
    const QUEUE: &str = "batch-classic";
    let mut rig = Rig::new(1, fastrand::Rng::with_seed(1));
    // A paused queue makes no copy before it has subscribed again.
    assert_eq!(rig.survivor().post(&format!("/v1/queues/{QUEUE}/pause"), json!(null)).0, 204);
    for sidecar in rig.sidecars() {
        sidecar.await_status("state", "paused");
        until("it has no consumer", || rig.vhost.consumers(QUEUE) == 0);
        sidecar.await_status("unacked", 0);
    }

    let (node, exchange) = (rig.vhost.node.clone(), format!("exchanges/{}/{QUEUE}.backstop", rig.vhost.name));
    let resume = format!("http://{}/v1/queues/{QUEUE}/resume", rig.survivor().control_address);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            until("the exchange is deleted", || node.try_manage("GET", &exchange, json!(null)).is_none());
            assert_eq!(http("POST", &resume, &[], "").unwrap().0, 204);
        });
        rig.delete_route(QUEUE, &exchange);
    });
    rig.await_health();
    let report = rig.finish();
    assert!(report.violations.is_empty(), "{:#?}", report.violations);
}
