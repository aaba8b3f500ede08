use super::*;

/// Variables are `NAME=VALUE` after `OTEL_`, with `~` for `EXPORTER_OTLP_`.
fn read(variables: &[&str]) -> Result<Option<TraceSettings>, String> {
    let full = |variable: &&str| format!("OTEL_{}", variable.replace('~', "EXPORTER_OTLP_"));
    TraceSettings::read(&|name| {
        variables.iter().find_map(|set| Some(full(set).strip_prefix(name)?.strip_prefix('=')?.to_owned()))
    })
}

#[test]
fn export_is_on_only_when_asked_for() {
    let endpoint = "~ENDPOINT=http://collector:4318";
    for (variables, on) in [
        (&[][..], false),
        (&["SERVICE_NAME=shop", "~PROTOCOL=grpc", "~ENDPOINT= "], false),
        (&["~METRICS_ENDPOINT=http://collector:4318"], false),
        (&[endpoint, "SDK_DISABLED=TRUE"], false),
        (&[endpoint, "TRACES_EXPORTER=none"], false),
        (&[endpoint, "SDK_DISABLED=false"], true),
        (&["~TRACES_ENDPOINT=http://collector:4318"], true),
        (&["TRACES_EXPORTER=console, otlp"], true),
        (&[endpoint, "~PROTOCOL=grpc", "~TRACES_PROTOCOL=http/protobuf"], true),
    ] {
        assert_eq!(read(variables).unwrap().is_some(), on, "{variables:?}");
    }
}

#[test]
fn the_options_for_traces_outrank_those_for_all_signals() {
    let settings = read(&[
        "~ENDPOINT=http://all",
        "~TRACES_ENDPOINT=https://c/spans?key=secret",
        "~TIMEOUT=1",
        "~TRACES_TIMEOUT=250",
        "~CERTIFICATE=ca",
        "~CLIENT_CERTIFICATE=cert",
        "~TRACES_CLIENT_KEY=key",
    ]);
    let TraceSettings { origin, timeout, tls, .. } = settings.unwrap().unwrap();
    assert_eq!((&*origin, timeout), ("https://c", Duration::from_millis(250)));
    let [ca_file, cert_file, key_file] = ["ca", "cert", "key"].map(|name| Some(name.into()));
    assert_eq!(tls, Some(TlsFiles { ca_file, cert_file, key_file }));
}

#[test]
fn a_bad_variable_is_named_and_not_quoted() {
    for bad in [
        "TRACES_EXPORTER=secret",
        "~PROTOCOL=grpc",
        "~TRACES_PROTOCOL=http/json",
        "~TRACES_ENDPOINT=https://user:secret@c",
        "~TRACES_ENDPOINT=secret:4318",
        "~TIMEOUT=10s",
        "~CLIENT_KEY=secret",
        "TRACES_SAMPLER=secret",
        "TRACES_SAMPLER_ARG=NaN",
        "BSP_SCHEDULE_DELAY=0",
        "BSP_MAX_QUEUE_SIZE=0",
        "BSP_MAX_EXPORT_BATCH_SIZE=99999999999",
    ] {
        let problem = read(&[bad, "~ENDPOINT=http://c", "TRACES_SAMPLER=traceidratio"]).err().expect(bad);
        let name = bad.split('=').next().unwrap().trim_start_matches('~');
        assert!(problem.contains(name) && !problem.contains("secret"), "{bad}: {problem}");
    }
}
