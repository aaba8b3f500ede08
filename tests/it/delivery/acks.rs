//! Acks go to the broker several at a time, and still say no more and no less than each one would.

use crate::support::*;

#[test]
fn acks_pass_slow_messages_and_never_cover_them() {
    let slow = ["7", "8", "150"];
    for kind in ["classic", "quorum"] {
        let app = App::running(
            move |request| if slow.contains(&request.id()) { Reply::Silent } else { Reply::Status(204) },
        );
        let vhost = Vhost::with(kind);
        vhost.send_backlog(400);
        let sidecar = Setup::new(&vhost, &app, json!({"timeout": "10m"})).ready();
        // A window of 16 gets through the backlog only if the broker has had the acks.
        sidecar.await_status("acked", 397);
        drop(sidecar);

        vhost.await_depth(Q, slow.len());
        let back = slow.map(|_| vhost.take(Q).body);
        assert!(slow.iter().all(|id| back.iter().any(|body| body == id)), "{back:?}");
    }
}
