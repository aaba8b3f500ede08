//! The `OTEL_*` variables that the OpenTelemetry crates do not read, or do not check.
//!
//! No error quotes a value, which may hold a secret.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry_otlp::OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::{EnvResourceDetector, ResourceDetector};
use opentelemetry_sdk::trace::OTEL_BSP_MAX_QUEUE_SIZE_DEFAULT;
use percent_encoding::percent_decode_str;
use reqwest::Url;

use crate::config::TlsFiles;

const DEFAULT_ENDPOINT: &str = "http://localhost:4318";

/// With a delay of 0 the processor would spin, and it allocates its whole queue at once.
const MILLISECONDS: RangeInclusive<u64> = 1..=600_000;
const SPANS: RangeInclusive<usize> = 1..=65_536;

pub(super) struct TraceSettings {
    pub endpoint_variable: String,
    /// The collector's scheme, host and port.
    pub origin: String,
    pub tls: Option<TlsFiles>,
    pub timeout: Duration,
    pub queue_size: usize,
    pub resource: Resource,
}

type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

impl TraceSettings {
    /// `None` if no export is asked for.
    pub fn read(lookup: Lookup) -> Result<Option<Self>, String> {
        let env = Environment(lookup);
        if !env.asks_for_export()? {
            return Ok(None);
        }
        env.check_protocol_and_sampler()?;
        number(env.get("OTEL_BSP_SCHEDULE_DELAY"), MILLISECONDS)?;
        number(env.get("OTEL_BSP_MAX_EXPORT_BATCH_SIZE"), SPANS)?;
        let queue_size = number(env.get("OTEL_BSP_MAX_QUEUE_SIZE"), SPANS)?;
        let timeout = number(env.otlp("TIMEOUT"), MILLISECONDS)?;
        let (name, endpoint) = env.otlp("ENDPOINT").unwrap_or((String::new(), DEFAULT_ENDPOINT.to_owned()));
        let url = Url::parse(&endpoint).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.filter(|url| !url.authority().contains('@')).ok_or_else(|| bad_endpoint(&name))?;
        Ok(Some(Self {
            endpoint_variable: name,
            origin: url.origin().ascii_serialization(),
            tls: (url.scheme() == "https").then_some(env.tls()?),
            timeout: timeout.map_or(OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, Duration::from_millis),
            queue_size: queue_size.unwrap_or(OTEL_BSP_MAX_QUEUE_SIZE_DEFAULT),
            resource: env.resource(),
        }))
    }
}

pub(super) fn bad_endpoint(variable: &str) -> String {
    format!("{variable}: write http://HOST:PORT or https://HOST:PORT, with no user or password")
}

struct Environment<'a>(Lookup<'a>);

/// A name and a value.
type Variable = (String, String);

impl Environment<'_> {
    fn get(&self, name: &str) -> Option<Variable> {
        Some((name.to_owned(), self.0(name).filter(|value| !value.trim().is_empty())?))
    }

    /// The variable for traces outranks the one for all signals.
    fn otlp(&self, option: &str) -> Option<Variable> {
        ["TRACES_", ""].iter().find_map(|signal| self.get(&format!("OTEL_EXPORTER_OTLP_{signal}{option}")))
    }

    fn asks_for_export(&self) -> Result<bool, String> {
        if self.get("OTEL_SDK_DISABLED").is_some_and(|(_, disabled)| lists(&disabled, "true")) {
            return Ok(false);
        }
        match self.get("OTEL_TRACES_EXPORTER") {
            None => Ok(self.otlp("ENDPOINT").is_some()),
            Some((_, exporters)) if lists(&exporters, "none") => Ok(false),
            Some((_, exporters)) if lists(&exporters, "otlp") => Ok(true),
            Some((name, _)) => Err(format!("{name}: only otlp and none are supported")),
        }
    }

    /// The crates would silently send HTTP to a gRPC port, or sample everything.
    fn check_protocol_and_sampler(&self) -> Result<(), String> {
        if let Some((name, _)) = self.otlp("PROTOCOL").filter(|(_, value)| !lists(value, "http/protobuf")) {
            return Err(format!("{name}: only http/protobuf is supported; collectors take it on port 4318"));
        }
        let Some((name, sampler)) = self.get("OTEL_TRACES_SAMPLER") else { return Ok(()) };
        match sampler.strip_prefix("parentbased_").unwrap_or(&sampler) {
            "always_on" | "always_off" => Ok(()),
            "traceidratio" => number(self.get("OTEL_TRACES_SAMPLER_ARG"), 0.0..=1.0).map(drop),
            _ => {
                Err(format!("{name}: use always_on, always_off or traceidratio, alone or after parentbased_"))
            }
        }
    }

    fn tls(&self) -> Result<TlsFiles, String> {
        let [ca_file, cert_file, key_file] = ["CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"]
            .map(|option| self.otlp(option).map(|(_, path)| PathBuf::from(path)));
        if cert_file.is_some() != key_file.is_some() {
            let names = "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY";
            return Err(format!("{names}: set both or neither"));
        }
        Ok(TlsFiles { ca_file, cert_file, key_file })
    }

    /// The SDK's own leaves values percent-encoded, and lets an attribute outrank `OTEL_SERVICE_NAME`.
    fn resource(&self) -> Resource {
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let attributes = EnvResourceDetector::new().detect();
        Resource::builder_empty()
            .with_service_name(env!("CARGO_PKG_NAME"))
            .with_attributes(
                attributes.iter().map(|(key, it)| KeyValue::new(key.clone(), decoded(&it.as_str()))),
            )
            .with_attributes(
                self.get("OTEL_SERVICE_NAME").map(|(_, name)| KeyValue::new("service.name", name)),
            )
            .build()
    }
}

fn lists(list: &str, word: &str) -> bool {
    list.split(',').any(|item| item.trim().eq_ignore_ascii_case(word))
}

fn number<T>(variable: Option<Variable>, range: RangeInclusive<T>) -> Result<Option<T>, String>
where
    T: FromStr + Display + PartialOrd,
{
    let Some((name, value)) = variable else { return Ok(None) };
    match value.parse() {
        Ok(number) if range.contains(&number) => Ok(Some(number)),
        _ => Err(format!("{name}: write a number from {} to {}", range.start(), range.end())),
    }
}

#[cfg(test)]
mod tests;
