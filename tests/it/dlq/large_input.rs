//! Input that would take many times its size once parsed.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

const MIB: usize = 1 << 20;

/// Imports one line, with at most 160 MiB of heap.
fn import(vhost: &Vhost, line: &str) -> Finished {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, line).unwrap();
    let import = command(vhost, "import", &[file.path().to_str().unwrap(), "--all", "--yes"]);
    Finished::run(&mut with_ulimit(&import, "-d 163840"))
}

fn zeros(bytes: usize) -> String {
    format!("[{}0]", "0,".repeat(bytes / 2))
}

/// Properties with one header, an array of voids.
fn voids_in_base64(count: usize) -> String {
    let length = |bytes: usize| (bytes as u32).to_be_bytes();
    BASE64_STANDARD
        .encode([&[0x20, 0], &length(count + 7)[..], b"\x01nA", &length(count), &vec![b'V'; count]].concat())
}

#[test]
fn an_import_takes_memory_in_proportion_to_its_line() {
    let vhost = with_dlq(json!({"x-queue-type": "classic"}));
    for (field, value) in [
        ("headers", format!(r#"{{"n": {}}}"#, zeros(20 * MIB))),
        ("headerTypes", zeros(20 * MIB)),
        ("propertiesBase64", format!("\"{}\"", voids_in_base64(15 * MIB))),
    ] {
        let refused = import(&vhost, &format!(r#"{{"body": "", "{field}": {value}}}"#));
        assert!(refused.code == Some(1) && refused.err.contains("line 1: "), "{field}: {}", refused.err);
    }
    import(&vhost, &json!({"bodyBase64": BASE64_STANDARD.encode(vec![0xff; 15 * MIB])}).to_string())
        .succeeded();
    import(&vhost, &json!({"body": "", "headers": {"n": vec![Json::Null; 128 * 1024]}}).to_string())
        .succeeded();
    assert_eq!(vhost.depth(DLQ), 2);
}

#[test]
fn a_publish_and_an_edited_replay_take_memory_in_proportion() {
    let (vhost, app) = (Vhost::with("classic"), App::answering(204));
    let sidecar = Setup::new(&vhost, &app, json!({})).set("publish/exchanges", json!([""])).ready();
    let form =
        json!({"exchange": "", "routingKey": Q, "body": "", "propertiesBase64": voids_in_base64(3 * MIB)});
    sidecar.publish(form).assert_refused(400, "propertiesBase64");

    let url = format!("http://{}/v1/queues/{Q}/dead-letters/replay", sidecar.control_address);
    let replay = format!(r#"{{"body": [{}0]}}"#, r#"{"":0},"#.repeat(290_000));
    assert_eq!(http("POST", &url, &[("content-type", "application/json")], &replay).unwrap().0, 422);
    let peak = sidecar.memory("VmHWM");
    assert!(peak < 64 * 1024, "{peak} KiB");
}
