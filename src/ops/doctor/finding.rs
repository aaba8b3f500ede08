//! One thing that is wrong: where, what will happen, and how to fix it.

use serde::Serialize;

use crate::ops::words::exchange_named;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Advice,
}

#[derive(Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub code: &'static str,
    pub path: Vec<Hop>,
    pub consequence: String,
    #[serde(rename = "mend")]
    pub fix: String,
}

#[derive(Serialize)]
pub struct Hop {
    pub kind: HopKind,
    pub name: String,
    /// What leads here from the hop before.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub via: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum HopKind {
    Queue,
    Exchange,
    Policy,
    Consumer,
    /// An outcome, such as `deleted`.
    End,
}

impl Severity {
    pub fn error_if(serious: bool) -> Self {
        if serious { Self::Error } else { Self::Advice }
    }

    pub fn token(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Advice => "advice",
        }
    }
}

impl Hop {
    pub fn new(kind: HopKind, name: impl Into<String>) -> Self {
        Self { kind, name: name.into(), via: String::new() }
    }

    pub fn queue(name: &str) -> Self {
        Self::new(HopKind::Queue, name)
    }

    pub fn deleted() -> Self {
        Self::new(HopKind::End, "deleted")
    }

    pub fn via(self, via: impl Into<String>) -> Self {
        Self { via: via.into(), ..self }
    }

    pub fn label(&self) -> String {
        match self.kind {
            HopKind::Exchange => exchange_named(&self.name),
            _ => self.name.clone(),
        }
    }
}
