//! Export, import and the backup of a purge.

use super::*;

#[test]
fn a_purge_can_be_undone_byte_for_byte() {
    let (vhost, app, dir) = (Vhost::with("classic"), App::answering(422), tempfile::tempdir().unwrap());
    let _sidecar = Setup::new(&vhost, &app, json!({"concurrency": 1})).ready();
    let typed = message("typed")
        .with_header("small", Value::U8(7))
        .with_header("ratio", Value::F64(0.1 + 0.2))
        .with_header("list", Value::Array(vec![Value::Timestamp(5), Value::Bytes(vec![0xff].into())]))
        .with_header("CC", Value::Array(vec![Value::text("elsewhere")]))
        .with(|it| (it.user_id, it.expiration) = (Some("guest".into()), Some("600000".into())));
    let binary = RawMessage { body: vec![0xff, 0, 1].into(), ..message("binary") };
    let wrapped = message("wrapped").with_header(b"\xff", Value::I8(1));
    let spilled = message("spilled").with_header("large", Value::text("x".repeat(130_000)));
    vhost.send([typed, binary, wrapped, spilled]);
    vhost.await_depth(DLQ, 4);
    let by_id = |mut messages: Vec<RawMessage>| {
        messages.sort_by_key(|raw| raw.stamp("x-retry-id"));
        messages
    };
    let before = by_id(drain(&vhost, DLQ));
    assert!(before[3].properties.header("x-backstop-wrapped").is_some());
    vhost.send_to(DLQ, before.clone());

    let exported = dlq(&vhost, "export", &[]);
    assert_eq!(exported.ids(), ["binary", "spilled", "typed", "wrapped"]);
    let purge = command(&vhost, "purge", &["--all", "--yes"]).current_dir(&dir).output().unwrap();
    let backup = std::fs::read_dir(&dir).unwrap().next().unwrap().unwrap().path();
    let name = backup.file_name().unwrap().to_str().unwrap();
    assert!(Finished::from(purge).out.contains(name));
    assert_eq!((vhost.depth(DLQ), std::fs::read_to_string(&backup).unwrap()), (0, exported.out));

    dlq(&vhost, "import", &[backup.to_str().unwrap(), "--all", "--yes"]);
    assert!(drain(&vhost, DLQ) == before);

    dlq(&vhost, "import", &[backup.to_str().unwrap(), "--id", "wrapped", "--yes"]);
    dlq(&vhost, "replay", &["--all", "--yes"]);
    assert_eq!(app.await_calls(5)[4].header("backstop-header-%ff"), Some("1"));
}

#[test]
fn a_purge_that_cannot_write_removes_nothing() {
    let (vhost, dir) = (with_dlq(json!({})), tempfile::tempdir().unwrap());
    fill(&vhost, 100);
    let (taken, small) = (dir.path().join("taken"), dir.path().join("small"));
    std::fs::write(&taken, "precious").unwrap();
    let refused = try_dlq(&vhost, "purge", &["--all", "--yes", "--backup", taken.to_str().unwrap()]);
    assert!(refused.code == Some(1) && refused.err.contains("cannot create the backup"), "{}", refused.err);
    assert_eq!((vhost.depth(DLQ), std::fs::read_to_string(taken).unwrap().as_str()), (100, "precious"));

    // The file may grow to hold the first batch, and no more.
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"trap "" XFSZ; ulimit -f 12; exec "$@""#, "sh", env!("CARGO_BIN_EXE_backstop")]);
    limited.args(["dlq", "purge", Q, "--all", "--yes", "--broker", &vhost.url(), "--backup"]).arg(&small);
    let cut_short = Finished::from(limited.output().unwrap());
    assert!(
        cut_short.code == Some(1) && cut_short.err.contains("cannot write the backup"),
        "{}",
        cut_short.err
    );
    assert!((1..100).contains(&vhost.depth(DLQ)));
    dlq(&vhost, "import", &[small.to_str().unwrap(), "--all", "--yes"]);
    let mut left = bodies(&drain(&vhost, DLQ));
    left.sort_by_key(|id| id.parse::<usize>().unwrap());
    assert_eq!(left, numbers(100));
}

#[test]
fn an_import_takes_files_as_people_save_them_or_nothing() {
    let (vhost, dir) = (with_dlq(json!({})), tempfile::tempdir().unwrap());
    let import = |content: &[u8]| {
        let path = dir.path().join("dead.jsonl");
        std::fs::write(&path, content).unwrap();
        let mut piped = command(&vhost, "import", &["-", "--all", "--yes"]);
        Finished::from(piped.stdin(std::fs::File::open(path).unwrap()).output().unwrap())
    };
    let bad = import(("{\"body\": \"fine\"}\n".repeat(600) + "\n{\"body\": 7}\n").as_bytes());
    assert!(bad.code == Some(1) && bad.err.contains("line 602: body: "), "{}", bad.err);
    assert_eq!(vhost.depth(DLQ), 0);

    let windows = "\u{feff}{\"body\": \"é\"}\r\n\r\n{\"body\": \"b\"}";
    import(windows.as_bytes());
    import(&windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    assert_eq!(bodies(&drain(&vhost, DLQ)), ["é", "b", "é", "b"]);
}
