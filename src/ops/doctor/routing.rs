//! Where an exchange sends a dead letter.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::rc::Rc;

use super::headers::Headers;
use super::key::RoutingKey;
use super::snapshot::{Contents, DestinationType};
use super::vhost::{Binding, Exchange, Routing, Vhost};

/// In tries of a binding. It bounds time and memory, which could grow with the square of the queues.
const BUDGET: usize = 100_000_000;
const COST_OF_A_WORD: usize = 4;
const COST_OF_A_ROUTE: usize = 50;
const COST_OF_AN_INDEXED_WORD: usize = 25;
const COMPARISONS_IN_A_TRY: usize = 16;

#[derive(Debug, thiserror::Error)]
#[error(
    "the topology is too large (the limit is about {} routes, or {} words in binding keys); examine one vhost at a time with --vhost",
    BUDGET / COST_OF_A_ROUTE,
    BUDGET / COST_OF_AN_INDEXED_WORD
)]
pub struct TopologyTooLarge;

pub struct Budget(pub usize);

impl Budget {
    pub const FULL: Self = Self(BUDGET);

    /// Before the bindings are indexed, which takes some hundred bytes for each word of a key.
    pub fn spend_on_index(&mut self, contents: &Contents) -> Result<(), TopologyTooLarge> {
        let words = contents.bindings.iter().map(|binding| binding.routing_key.split('.').count());
        self.spend(words.sum::<usize>().saturating_mul(COST_OF_AN_INDEXED_WORD))
    }

    fn spend(&mut self, cost: usize) -> Result<(), TopologyTooLarge> {
        self.0 = self.0.checked_sub(cost).ok_or(TopologyTooLarge)?;
        Ok(())
    }
}

/// What is known of a message.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct MessageKind<'a> {
    pub key: RoutingKey<'a>,
    pub headers: Option<Headers<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// It depends on the key or the headers.
    Some,
    /// Whatever no other binding takes.
    Rest,
    All,
}

pub struct Destination<'a> {
    pub queue: &'a str,
    pub reach: Reach,
    /// Narrowed by the bindings that it passed.
    pub message: MessageKind<'a>,
    pub exchanges: Rc<[&'a str]>,
}

impl<'a> MessageKind<'a> {
    /// Whatever passes this binding.
    pub fn through(binding: &Binding<'a>) -> Self {
        Self { key: binding.key, headers: binding.headers.and_then(Headers::implied) }
    }

    /// How many such messages pass a binding whose key overlaps theirs, and what is then known of them.
    fn pass(self, binding: &Binding<'a>) -> Option<(Reach, Self)> {
        match binding.headers.map(|asked| asked.are_met_by(self.headers)) {
            Some(Some(met)) => met.then_some((Reach::All, self)),
            Some(None) => {
                Some((Reach::Some, Self { headers: self.headers.or(Self::through(binding).headers), ..self }))
            }
            None if !self.key.is_pattern || binding.key.covers(self.key) => Some((Reach::All, self)),
            None if self.key.covers(binding.key) => Some((Reach::Some, Self { key: binding.key, ..self })),
            None => Some((Reach::Some, self)),
        }
    }
}

/// The queues that a message reaches. One queue may be reached by several kinds of message.
pub fn route<'a>(
    vhost: &Vhost<'a>,
    exchange: &'a str,
    message: MessageKind<'a>,
    budget: &mut Budget,
) -> Result<Vec<Destination<'a>>, TopologyTooLarge> {
    let mut destinations = BTreeMap::<_, Vec<Destination>>::new();
    let mut seen = HashMap::new();
    let mut open = VecDeque::from([(exchange, message, Reach::All, Rc::<[&str]>::from([]))]);
    while let Some((name, message, reach, before)) = open.pop_front() {
        let Some(exchange) = vhost.exchanges.get(name) else { continue };
        if seen.get(&(name, message)) >= Some(&reach) {
            continue;
        }
        seen.insert((name, message), reach);
        let exchanges: Rc<[_]> = before.iter().copied().chain([name]).collect();
        let passed = passed(exchange, message, budget)?;
        budget.spend(passed.len() * COST_OF_A_ROUTE + exchanges.len() * COST_OF_A_WORD)?;

        let unrouted = match passed.iter().map(|(_, reach, _)| *reach).max() {
            None => Some(reach),
            Some(Reach::Some) => Some(reach.min(Reach::Rest)),
            Some(Reach::Rest | Reach::All) => None,
        };
        if let Some((alternate, reach)) = exchange.alternate.zip(unrouted) {
            open.push_back((alternate, message, reach, exchanges.clone()));
        }
        for (Binding { destination, destination_type, .. }, share, message) in passed {
            let (reach, exchanges) = (reach.min(share), exchanges.clone());
            match destination_type {
                DestinationType::Exchange => open.push_back((destination, message, reach, exchanges)),
                DestinationType::Queue if vhost.queues.contains_key(destination) => {
                    let reached = Destination { queue: destination, reach, message, exchanges };
                    destinations.entry(destination).or_default().push(reached);
                }
                DestinationType::Queue => {}
            }
        }
    }
    Ok(destinations.into_values().flat_map(without_repeats).collect())
}

fn passed<'a>(
    exchange: &Exchange<'a>,
    message: MessageKind<'a>,
    budget: &mut Budget,
) -> Result<Vec<(Binding<'a>, Reach, MessageKind<'a>)>, TopologyTooLarge> {
    let pass =
        |binding: &Binding<'a>| message.pass(binding).map(|(reach, message)| (*binding, reach, message));
    Ok(match &exchange.routing {
        Routing::ByKey(index) => {
            let (positions, steps) = index.overlapping(message.key);
            budget.spend(steps * COST_OF_A_WORD)?;
            let bindings = positions.into_iter().filter_map(|position| exchange.bindings.get(position));
            for Binding { key, .. } in bindings.clone().filter(|_| message.key.is_pattern) {
                let steps = key.steps_to_cover(message.key).max(message.key.steps_to_cover(*key));
                budget.spend(steps / COMPARISONS_IN_A_TRY)?;
            }
            bindings.filter_map(pass).collect()
        }
        Routing::IgnoringKey => {
            budget.spend(exchange.bindings.len())?;
            exchange.bindings.iter().filter_map(pass).collect()
        }
        Routing::Unknown => {
            exchange.bindings.iter().map(|binding| (*binding, Reach::Rest, message)).collect()
        }
    })
}

/// A queue gets one copy, however many ways lead to it.
fn without_repeats(mut destinations: Vec<Destination>) -> Vec<Destination> {
    if let Some(position) = destinations.iter().position(|destination| destination.reach == Reach::All) {
        return vec![destinations.swap_remove(position)];
    }
    destinations
}
