//! A span for each attempt, exported over OTLP/HTTP when the `OTEL_*` variables ask for it.

mod export;
mod settings;
mod span;

use std::sync::Arc;

use tracing::warn;

pub use span::Span;

use crate::message::Message;
use export::Pipeline;
use settings::TraceSettings;

/// With export off it is empty: it runs no thread and makes no span.
#[derive(Clone)]
pub struct Tracer(Option<Arc<Pipeline>>);

impl Tracer {
    /// A pod's `OTEL_*` variables are often set for other programs, so a bad one stops only the traces.
    pub fn from_environment() -> Self {
        let settings =
            TraceSettings::read(&|name| Some(std::env::var_os(name)?.to_string_lossy().into_owned()));
        let pipeline = settings.and_then(|settings| settings.map(Pipeline::start).transpose());
        let pipeline = pipeline.inspect_err(|problem| warn!(problem, "running without traces"));
        Self(pipeline.ok().flatten().map(Arc::new))
    }

    pub fn attempt(&self, queue: &str, message: &Message) -> Option<Box<Span>> {
        Some(Box::new(Span::start(queue, message, self.0.as_ref()?)))
    }

    /// Exports the spans that have ended, if the collector takes them soon.
    pub async fn close(&self) {
        if let Some(pipeline) = self.0.clone() {
            tokio::task::spawn_blocking(move || pipeline.shut_down()).await.ok();
        }
    }
}
