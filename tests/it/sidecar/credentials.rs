//! Tokens and passwords that change while connections are open.

use std::process::Stdio;

use crate::support::*;

const CONNECTED: &str = "connected to the broker";
const RENEWED: &str = "renewed the secret";
const UNUSABLE: &str = "cannot use the new credentials; keeping the old";

fn with_login(vhost: &Vhost, app: &App, user: &str, secret: &str) -> Setup {
    let setup = Setup::new(vhost, app, json!({}));
    let (user, secret) = (setup.file("username", user), setup.file("secret", secret));
    setup.set("broker/usernameFile", json!(user)).set("broker/passwordFile", json!(secret))
}

#[track_caller]
fn dead_letters(vhost: &Vhost, id: &str) {
    vhost.send([message(id)]);
    until("the message is dead", || vhost.take(DLQ).body == id);
}

#[track_caller]
fn await_logs(sidecar: &Sidecar, message: &str, count: usize) {
    until(&format!("`{message}` is logged {count} times"), || sidecar.logs(message).len() >= count);
}

/// They share a node, which is slow to start.
#[test]
fn tokens() {
    let private = PrivateNode::with_oauth("", None);
    let cases: [fn(&Vhost); 6] = [
        every_connection_outlives_its_first_token,
        a_token_that_comes_late_is_taken_up,
        a_long_command_outlives_its_first_token,
        a_token_for_another_user_is_taken_up,
        a_refusal_is_cured_by_logging_in_again,
        a_lasting_refusal_costs_one_reconnect,
    ];
    std::thread::scope(|scope| {
        for case in cases {
            let node = private.node.clone();
            scope.spawn(move || case(&Vhost::on(node).and_queue(Q, json!({"x-queue-type": "quorum"}))));
        }
    });
}

fn every_connection_outlives_its_first_token(vhost: &Vhost) {
    let (app, first) = (App::answering(422), token("shop", Token::ALL_SCOPES, 20));
    let setup = with_login(vhost, &app, "any", &first.text).set("publish/exchanges", json!([""]));
    let sidecar = setup.ready();
    sidecar.await_publishing_nodes(1);
    let second = token("shop", Token::ALL_SCOPES, 600);
    setup.file("secret", &second.text[..100]);
    await_logs(&sidecar, UNUSABLE, 3);
    setup.file("secret", &second.text);
    first.await_expiry();

    sidecar.publish_to(Q, "m").id();
    assert_eq!(vhost.take(DLQ).body, "m");
    assert_eq!(sidecar.control("POST", "/v1/queues/orders/pause", &[]).0, 204);
    assert_eq!([CONNECTED, RENEWED].map(|message| sidecar.logs(message).len()), [3, 3]);
    assert!(
        !sidecar.log_text().contains(&second.text[..100])
            && sidecar.count_logs("ACCESS_REFUSED - access") == 0
    );
}

fn a_token_that_comes_late_is_taken_up(vhost: &Vhost) {
    let (app, first) = (App::answering(422), token("shop", Token::ALL_SCOPES, 15));
    let setup = with_login(vhost, &app, "any", &first.text);
    let sidecar = setup.ready();
    first.await_expiry();
    vhost.send([message("m")]);
    sidecar.await_problem("ACCESS_REFUSED");
    setup.file("secret", &token("shop", Token::ALL_SCOPES, 600).text);
    assert_eq!(vhost.take(DLQ).body, "m");
    sidecar.await_status("problem", json!(null));
}

fn a_long_command_outlives_its_first_token(vhost: &Vhost) {
    let app = App::answering(422);
    let setup = with_login(vhost, &app, "any", &token("shop", Token::ALL_SCOPES, 600).text);
    let mut sidecar = setup.ready();
    vhost.send_backlog(20);
    vhost.await_depth(DLQ, 20);
    sidecar.stop();
    setup.file("secret", &token("shop", Token::ALL_SCOPES, 15).text);
    let mut replay = setup.command(&["dlq", "replay", Q, "--all", "--yes", "--rate", "1"]);
    let replay = replay.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    until("the replay has begun", || vhost.depth(DUE) > 0);
    setup.file("secret", &token("shop", Token::ALL_SCOPES, 600).text);
    Finished::from(replay.wait_with_output().unwrap()).succeeded();
    vhost.await_depth(DUE, 20);
}

fn a_token_for_another_user_is_taken_up(vhost: &Vhost) {
    let (app, first) = (App::answering(422), token("shop", Token::ALL_SCOPES, 15));
    let setup = with_login(vhost, &app, "any", &first.text);
    let _sidecar = setup.ready();
    setup.file("secret", &token("another", Token::ALL_SCOPES, 600).text);
    first.await_expiry();
    dead_letters(vhost, "m");
}

/// A connection that logged in with a password ignores a token.
fn a_refusal_is_cured_by_logging_in_again(vhost: &Vhost) {
    let (app, user) = (App::answering(422), vhost.add_user("secret", [".*"; 3]));
    let setup = with_login(vhost, &app, user, "secret");
    let sidecar = setup.ready();
    setup.file("secret", &token("shop", Token::ALL_SCOPES, 600).text);
    await_logs(&sidecar, RENEWED, 2);
    vhost.add_user("secret", ["^$"; 3]);
    dead_letters(vhost, "m");
}

fn a_lasting_refusal_costs_one_reconnect(vhost: &Vhost) {
    let app = App::answering(422);
    let setup = with_login(vhost, &app, "any", &token("shop", Token::ALL_SCOPES, 600).text);
    let sidecar = setup.ready();
    let rotate = |scopes| {
        let renewed = sidecar.logs(RENEWED).len() + sidecar.logs(CONNECTED).len();
        setup.file("secret", &token("shop", scopes, 600).text);
        until("both have it", || sidecar.logs(RENEWED).len() + sidecar.logs(CONNECTED).len() >= renewed + 2);
    };
    let failures = || sidecar.metric(r#"backstop_copy_failures_total{queue="orders"}"#).unwrap() as u32;
    let no_writing = &[
        "configure:*/*",
        "read:*/*",
        "write:*/orders.dlq",
        "write:*/orders.retry.*",
        "write:*/orders.is-paused",
    ];
    rotate(no_writing);
    vhost.send([message("m")]);
    await_logs(&sidecar, CONNECTED, 3);
    for _ in 0..3 {
        rotate(no_writing);
        let so_far = failures();
        until("it has kept trying", || failures() > so_far);
    }
    assert!(sidecar.logs(CONNECTED).len() <= 4 && app.calls() <= 2, "{}", sidecar.log_text());
    rotate(Token::ALL_SCOPES);
    assert_eq!(vhost.take(DLQ).body, "m");
}

#[test]
fn a_rotated_half_written_or_missing_password_disturbs_no_connection() {
    let vhost = Vhost::with("classic");
    let (app, user) = (App::answering(422), vhost.add_user("first", [".*"; 3]));
    let setup = with_login(&vhost, &app, user, "first");
    let sidecar = setup.ready();
    let path = setup.file("secret", "");
    await_logs(&sidecar, UNUSABLE, 2);
    std::fs::remove_file(path).unwrap();
    await_logs(&sidecar, UNUSABLE, 4);
    // The file changes before the broker does.
    setup.file("secret", "second");
    await_logs(&sidecar, UNUSABLE, 6);
    vhost.add_user("second", [".*"; 3]);
    await_logs(&sidecar, RENEWED, 2);

    // There is no room for a connection on which to try the next.
    vhost.node.manage("PUT", &format!("user-limits/{user}/max-connections"), json!({"value": 2}));
    vhost.add_user("third", [".*"; 3]);
    setup.file("secret", "third");
    await_logs(&sidecar, RENEWED, 4);
    dead_letters(&vhost, "m");
    assert_eq!((sidecar.logs(CONNECTED).len(), app.calls()), (2, 1));
}

#[test]
fn a_new_user_replaces_the_connections_once_it_can_log_in() {
    let vhost = Vhost::with("classic");
    let (app, user) = (App::answering(422), vhost.add_user("secret", [".*"; 3]));
    let setup = with_login(&vhost, &app, "guest", "guest");
    let sidecar = setup.ready();
    setup.file("username", user);
    await_logs(&sidecar, UNUSABLE, 2);
    assert_eq!(sidecar.logs(CONNECTED).len(), 2);
    setup.file("secret", "secret");
    await_logs(&sidecar, CONNECTED, 4);
    until("the broker lists both under the new user", || {
        let listed = vhost.node.manage("GET", &format!("vhosts/{}/connections", vhost.name), json!(null));
        listed.as_array().unwrap().iter().filter(|found| found["user"] == user).count() == 2
    });
    dead_letters(&vhost, "m");
}
