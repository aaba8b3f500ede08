//! Pausing a queue while the broker half works.

use crate::support::*;

#[test]
fn a_pause_is_honoured_while_the_dlq_is_missing_and_cannot_be_declared() {
    let vhost = Vhost::with("classic").and_queue(DLQ, json!({}));
    let user = vhost.add_user("secret", [r"^orders\.(retry\..*|is-paused|backstop)$", ".*", ".*"]);
    let app = App::answering(200);
    let setup = Setup::new(&vhost, &app, json!({})).env("BACKSTOP_BROKER_USERNAME", user);
    let setup = setup.env("BACKSTOP_BROKER_PASSWORD", "secret");
    let sidecar = setup.ready();
    vhost.manage("DELETE", "queues", DLQ, json!(null));
    assert_eq!(sidecar.await_problem("cannot declare queue orders.dlq")["state"], "consuming");

    Finished::run(&mut setup.command(&["pause", Q])).succeeded();
    sidecar.await_status("state", "paused");
    until("nobody consumes", || vhost.consumers(Q) == 0);
    assert!(Finished::from(sidecar.command(&["status"])).out.contains(DLQ));

    vhost.send([message("m")]);
    Finished::run(&mut setup.command(&["resume", Q])).succeeded();
    sidecar.await_status("state", "disconnected");
    vhost.declare(DLQ, json!({}));
    app.await_calls(1);
    sidecar.await_status("problem", json!(null));
}
