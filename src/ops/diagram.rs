//! A Mermaid flowchart in a Markdown fence. Whatever a label holds, it stays text.

use std::fmt::{self, Display, Formatter};

use crate::telemetry::printable;

/// Mermaid refuses a diagram of over 50,000 characters.
const MAX_LINE_CHARS: usize = 400;
const WRAP_CHARS: usize = 60;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Queue,
    Exchange,
    Step,
    End,
}

#[derive(Clone, Copy)]
pub struct NodeId(usize);

#[derive(Default)]
pub struct Diagram {
    nodes: Vec<(Shape, String)>,
    edges: Vec<String>,
}

impl Diagram {
    /// The same shape and lines give the same node.
    pub fn node(&mut self, shape: Shape, lines: &[&str]) -> NodeId {
        let node = (shape, lines.iter().map(|line| escaped(line)).collect::<Vec<_>>().join("<br>"));
        NodeId(self.nodes.iter().position(|known| *known == node).unwrap_or_else(|| {
            self.nodes.push(node);
            self.nodes.len() - 1
        }))
    }

    /// Sentences beside a node.
    pub fn note(&mut self, about: NodeId, paragraphs: &[&str]) {
        let lines: Vec<_> = paragraphs.iter().flat_map(|paragraph| wrapped(paragraph)).collect();
        let note = self.node(Shape::Step, &lines.iter().map(String::as_str).collect::<Vec<_>>());
        self.link(note, "-.-", "", about);
    }

    pub fn edge(&mut self, from: NodeId, label: &str, to: NodeId) {
        self.link(from, "-->", label, to);
    }

    /// For what happens only when somebody asks.
    pub fn dotted_edge(&mut self, from: NodeId, label: &str, to: NodeId) {
        self.link(from, "-.->", label, to);
    }

    fn link(&mut self, NodeId(from): NodeId, arrow: &str, label: &str, NodeId(to): NodeId) {
        let label = if label.is_empty() { String::new() } else { format!("|\"{}\"|", escaped(label)) };
        self.edges.push(format!("n{from} {arrow}{label} n{to}"));
    }
}

impl Display for Diagram {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "```mermaid\nflowchart LR")?;
        for (id, (shape, label)) in self.nodes.iter().enumerate() {
            let (open, close) = match shape {
                Shape::Queue => ("[(", ")]"),
                Shape::Exchange => ("{{", "}}"),
                Shape::Step => ("[", "]"),
                Shape::End => ("([", "])"),
            };
            writeln!(f, "  n{id}{open}\"{label}\"{close}")?;
        }
        self.edges.iter().try_for_each(|edge| writeln!(f, "  {edge}"))?;
        writeln!(f, "```")
    }
}

fn wrapped(paragraph: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in paragraph.split(' ') {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < WRAP_CHARS => line.extend([" ", word]),
            _ => lines.push(word.to_owned()),
        }
    }
    lines
}

/// Writes as an entity whatever Mermaid, Markdown or HTML could act on.
fn escaped(line: &str) -> String {
    let mut safe = String::new();
    let mut before = ' ';
    for c in printable(line).chars() {
        if safe.len() > MAX_LINE_CHARS {
            return safe + "…";
        }
        let plain = match c {
            // Mermaid takes `direction TB` for a statement even inside quotes.
            ' ' => before != ' ' && !safe.ends_with("direction"),
            // Elsewhere these start a list or emphasis.
            '.' | '-' | '_' => before.is_alphanumeric() && !safe.bytes().all(|byte| byte.is_ascii_digit()),
            _ => c.is_alphanumeric() || matches!(c, ',' | '/'),
        };
        if plain {
            safe.push(c)
        } else {
            safe.push_str(&format!("#{};", u32::from(c)))
        }
        before = c;
    }
    safe.strip_suffix(' ').map_or(safe.clone(), |trimmed| format!("{trimmed}#32;"))
}
