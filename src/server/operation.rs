//! One row of the control API: a handler with its description. Router and OpenAPI are both built from these.

use axum::Router;
use axum::handler::Handler;
use axum::routing::{MethodRouter, get, post};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::body;

const USUAL_MAX_BYTES: usize = 64 * 1024;

pub(super) type SchemaFn = fn(&mut SchemaGenerator) -> Schema;

pub(super) const JSON: &str = "application/json";

pub(super) struct Operation<S> {
    handler: MethodRouter<S>,
    pub spec: OperationSpec,
}

#[derive(Default)]
pub(super) struct OperationSpec {
    pub id: &'static str,
    pub method: &'static str,
    pub path: &'static str,
    pub summary: &'static str,
    /// Objects whose properties are the parameters, by their location: `path`, `query` or `header`.
    pub parameters: Vec<(&'static str, SchemaFn)>,
    /// By media type.
    pub bodies: Vec<(&'static str, SchemaFn)>,
    pub needs_body: bool,
    pub limit: Option<BodyLimit>,
    pub answers: Vec<ResponseSpec>,
}

#[derive(Clone, Copy)]
pub(super) enum BodyLimit {
    Bytes(usize),
    /// The handler reads the body, as far as this setting allows.
    Setting(&'static str),
}

/// From 400 up, its body is a [`super::Problem`].
pub(super) struct ResponseSpec {
    pub status: u16,
    pub meaning: &'static str,
    pub body: Option<(&'static str, SchemaFn)>,
}

pub(super) fn path_parameter(name: &str, description: &str) -> Schema {
    json_schema!({"required": [name], "properties": {name: {"type": "string", "description": description}}})
}

/// A reference to the schema of `T`.
pub(super) fn schema_of<T: JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
    generator.subschema_for::<T>()
}

impl<S: Clone + Send + Sync + 'static> Operation<S> {
    pub fn get<T: 'static>(id: &'static str, path: &'static str, handler: impl Handler<T, S>) -> Self {
        Self {
            handler: get(handler),
            spec: OperationSpec { id, method: "get", path, ..OperationSpec::default() },
        }
    }

    pub fn post<T: 'static>(id: &'static str, path: &'static str, handler: impl Handler<T, S>) -> Self {
        let limit = Some(BodyLimit::Bytes(USUAL_MAX_BYTES));
        Self {
            handler: post(handler),
            spec: OperationSpec { id, method: "post", path, limit, ..OperationSpec::default() },
        }
    }

    pub fn does(mut self, summary: &'static str) -> Self {
        self.spec.summary = summary;
        self
    }

    pub fn parameters(mut self, location: &'static str, object: SchemaFn) -> Self {
        self.spec.parameters.push((location, object));
        self
    }

    pub fn on_queue(self) -> Self {
        self.parameters("path", |_| path_parameter("queue", "The source queue."))
            .answers(404, "The settings have no such queue.")
    }

    pub fn may_take<T: JsonSchema>(mut self) -> Self {
        self.spec.bodies.push((JSON, schema_of::<T>));
        self
    }

    pub fn takes(mut self, media_type: &'static str, body: SchemaFn) -> Self {
        self.spec.bodies.push((media_type, body));
        self.spec.needs_body = true;
        self
    }

    pub fn limit(mut self, limit: BodyLimit) -> Self {
        self.spec.limit = Some(limit);
        self
    }

    pub fn gives(mut self, meaning: &'static str, media_type: &'static str, body: SchemaFn) -> Self {
        self.spec.answers.push(ResponseSpec { status: 200, meaning, body: Some((media_type, body)) });
        self
    }

    pub fn answers(mut self, status: u16, meaning: &'static str) -> Self {
        self.spec.answers.push(ResponseSpec { status, meaning, body: None });
        self
    }
}

pub(super) fn router<S: Clone + Send + Sync + 'static>(operations: Vec<Operation<S>>) -> Router<S> {
    operations.into_iter().fold(Router::new(), |router, Operation { handler, spec }| match spec.limit {
        Some(BodyLimit::Bytes(max_bytes)) => router.route(spec.path, body::limited(handler, max_bytes)),
        _ => router.route(spec.path, handler),
    })
}
