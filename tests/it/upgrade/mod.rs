//! What an earlier release left on the broker and on disk still works in this build.
//!
//! Every test runs on each folder of `tests/fixtures`. `record` writes such a folder.

mod fixture;
mod record;

use serde_json::Value as Json;

use crate::support::*;
use fixture::{Fixture, PAUSED, TTL_QUEUE, call_as_json, topology};

/// A later build may add fields, but must keep each of the earlier one's.
#[track_caller]
fn assert_keeps(now: &Json, then: &Json, what: &str) {
    for (field, value) in then.as_object().unwrap() {
        let [is, was] = [&now[field], value].map(Json::to_string);
        assert!(is == was, "{what}: {field} is {is:.300}, and was {was:.300}");
    }
}

/// The app gets the requests that the earlier release made of the same stored messages.
#[track_caller]
fn assert_same_calls(app: &App, recorded: &Json) {
    let recorded = recorded.as_object().unwrap();
    assert!(!recorded.is_empty());
    assert_eq!(app.await_calls(recorded.len()).len(), recorded.len());
    for (id, then) in recorded {
        let now = call_as_json(app.requests_for(id).first().unwrap_or_else(|| panic!("no call for {id}")));
        assert_eq!(now["body"], then["body"], "{id}");
        assert_keeps(&now["headers"], &then["headers"], id);
        // A stamp that is no longer known would pass as a header of the producer's.
        let producers = |call: &Json| {
            let names = call["headers"].as_object().unwrap().keys();
            names.filter(|name| name.starts_with("backstop-header-")).cloned().collect::<Vec<_>>()
        };
        assert_eq!(producers(&now), producers(then), "{id}");
    }
}

#[track_caller]
fn assert_same_dead_letters(now: &[Json], then: &[Json]) {
    assert!(!then.is_empty());
    assert_eq!(now.len(), then.len());
    now.iter().zip(then).for_each(|(now, then)| assert_keeps(now, then, &then["id"].to_string()));
}

#[test]
fn a_waiting_retry_reaches_the_app_with_its_count_body_and_headers() {
    for fixture in Fixture::all() {
        let (vhost, app) = (fixture.vhost(), App::answering(500));
        fixture.restore(&vhost, TTL_QUEUE);
        let setup = fixture.setup(&vhost, &app);
        let _sidecar = setup.ready();
        assert_same_calls(&app, &fixture.json("retry-calls.json"));
        assert!(app.requests().iter().all(|call| call.retry_count() == 2));

        // That was the last attempt, and the dead letter has the history of the earlier ones.
        vhost.await_depth(DLQ, app.calls());
        let dead = fixture::dlq(&setup, &["export", Q]).lines();
        for then in fixture.json("retry-histories.json").as_array().unwrap() {
            let now = dead.iter().find(|now| now["id"] == then["id"]).unwrap();
            assert_keeps(now, then, &then["id"].to_string());
        }
    }
}

#[test]
fn dead_letters_are_listed_shown_and_replayed() {
    for fixture in Fixture::all() {
        let (vhost, app) = (fixture.vhost(), App::answering(200));
        fixture.restore(&vhost, DLQ);
        let (setup, exported) = (fixture.setup(&vhost, &app), fixture.export());
        assert_same_dead_letters(&fixture::dlq(&setup, &["list", Q, "--json"]).lines(), &exported);
        for then in &exported {
            let shown = fixture::dlq(&setup, &["show", Q, then["id"].as_str().unwrap(), "--json"]);
            assert_same_dead_letters(&shown.lines(), std::slice::from_ref(then));
        }

        let _sidecar = setup.ready();
        fixture::dlq(&setup, &["replay", Q, "--all", "--yes"]);
        assert_same_calls(&app, &fixture.json("replay-calls.json"));
        assert_eq!(vhost.depth(DLQ), 0);
    }
}

#[test]
fn an_export_is_imported_whole() {
    for fixture in Fixture::all() {
        let (vhost, app) = (fixture.vhost(), App::answering(200));
        let setup = fixture.setup(&vhost, &app);
        fixture::dlq(
            &setup,
            &["import", Q, fixture.path("export.jsonl").to_str().unwrap(), "--all", "--yes"],
        );
        assert_same_dead_letters(&fixture::dlq(&setup, &["export", Q]).lines(), &fixture.export());

        let _sidecar = setup.ready();
        fixture::dlq(&setup, &["replay", Q, "--all", "--yes"]);
        assert_same_calls(&app, &fixture.json("replay-calls.json"));
    }
}

#[test]
fn a_pause_holds_until_it_is_resumed() {
    for fixture in Fixture::all() {
        let (vhost, app) = (fixture.vhost(), App::answering(200));
        fixture.restore(&vhost, PAUSED);
        vhost.send([message("held")]);
        let setup = fixture.setup(&vhost, &app);
        let sidecar = setup.ready();
        let status = sidecar.whole_status()["queues"].take();
        let status = status.as_array().unwrap().iter().find(|queue| queue["name"] == Q).unwrap();
        assert_eq!(status["state"], "paused");
        assert_eq!((vhost.depth(Q), vhost.consumers(Q), app.calls()), (1, 0, 0));

        Finished::run(&mut setup.command(&["resume", Q])).succeeded();
        assert_eq!(app.await_calls(1)[0].id(), "held");
        assert_eq!(vhost.depth(PAUSED), 0);
    }
}

/// A binding follows the declaration of its queue and exchange. So where the bindings are left out,
/// their return shows that all was declared again.
#[test]
fn queues_and_exchanges_are_declared_again_without_a_conflict() {
    for fixture in Fixture::all() {
        let recorded = fixture.json("topology.json");
        let mut unbound = recorded.clone();
        unbound["bindings"] = json!([]);
        for existing in [recorded.clone(), unbound] {
            let (vhost, app) = (Vhost::empty(), App::answering(500));
            vhost.import(existing);
            let sidecar = fixture.setup(&vhost, &app).start();
            // Its retries make use of every TTL queue.
            vhost.send([message("failing")]);
            until("it is ready, and the message is dead-lettered", || {
                let (code, problems) = sidecar.probe("/readyz");
                let output = problems + &sidecar.log_text();
                assert!(!output.contains("inequivalent"), "{output}");
                code == 200 && vhost.depth(DLQ) == 1
            });
            let now = topology(&vhost);
            for (kind, items) in recorded.as_object().unwrap() {
                for item in items.as_array().unwrap() {
                    assert!(now[kind].as_array().unwrap().contains(item), "{item} is gone from {kind}");
                }
            }
        }
    }
}

#[test]
fn the_settings_in_the_manual_load() {
    for fixture in Fixture::all() {
        let examples = fixture.files("manual");
        assert!(!examples.is_empty());
        for example in examples {
            let plan = fixture::plan(&std::fs::read_to_string(&example).unwrap());
            assert_eq!(plan.code, Some(0), "{}: {}", example.display(), plan.err);
        }
    }
}
