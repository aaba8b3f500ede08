//! Every way that a dead letter can go in a vhost.
//!
//! Without `dead-letter-routing-key` a message keeps the key that it came with. So a queue has one
//! exit for each kind of message that its bindings, or other queues' dead letters, bring to it.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::key::RoutingKey;
use super::routing::{Budget, Destination, MessageKind, TopologyTooLarge, route};
use super::snapshot::DestinationType;
use super::vhost::Vhost;

/// How one kind of message leaves one queue when it is dead-lettered.
pub struct Exit<'a> {
    pub queue: &'a str,
    pub exchange: &'a str,
    pub message: MessageKind<'a>,
    /// Each with the exit that follows it, if that queue dead-letters too.
    pub destinations: Vec<(Destination<'a>, Option<usize>)>,
}

/// An exit, and one of its destinations.
pub type Edge<'r, 'a> = (&'r Exit<'a>, &'r Destination<'a>);

#[derive(Default)]
pub struct Routes<'a> {
    pub exits: Vec<Exit<'a>>,
    by_queue: HashMap<&'a str, Vec<usize>>,
    by_message: HashMap<(&'a str, MessageKind<'a>), usize>,
    /// How many of the exits have their destinations.
    routed: usize,
}

impl<'a> Routes<'a> {
    pub fn follow(vhost: &Vhost<'a>, budget: &mut Budget) -> Result<Self, TopologyTooLarge> {
        let settings = vhost.queues.values().map(|queue| &queue.settings);
        let for_dead_letters: HashSet<_> =
            settings.filter_map(|settings| Some(settings.dead_letter_exchange?.value)).collect();
        let mut routes = Self::default();
        let mut open_ended = BTreeMap::<_, Vec<_>>::new();
        for (name, exchange) in vhost.exchanges.iter().filter(|(name, _)| !name.is_empty()) {
            for binding in &exchange.bindings {
                let (DestinationType::Queue, message) =
                    (binding.destination_type, MessageKind::through(binding))
                else {
                    continue;
                };
                if message.key == RoutingKey::ANY
                    && message.headers.is_none()
                    && for_dead_letters.contains(name)
                {
                    open_ended.entry(binding.destination).or_default().push(message);
                } else {
                    routes.enter(vhost, binding.destination, message);
                }
            }
        }
        for name in vhost.queues.keys().filter(|name| !open_ended.contains_key(*name)) {
            if !routes.by_queue.contains_key(name) {
                routes.enter(vhost, name, MessageKind { key: RoutingKey::exact(name), headers: None });
            }
        }
        routes.route_new(vhost, budget)?;

        // A catch-all binding of a dead-letter exchange means any key only if no dead letter says which.
        for (queue, messages) in open_ended {
            if !routes.by_queue.contains_key(queue) {
                for message in messages {
                    routes.enter(vhost, queue, message);
                }
                routes.route_new(vhost, budget)?;
            }
        }
        Ok(routes)
    }

    pub fn from(&self, queue: &str) -> impl Iterator<Item = &Exit<'a>> + use<'_, 'a> {
        self.by_queue.get(queue).into_iter().flatten().filter_map(|index| self.exits.get(*index))
    }

    pub fn edges_from(&self, queue: &str) -> impl Iterator<Item = Edge<'_, 'a>> + use<'_, 'a> {
        self.from(queue).flat_map(Exit::edges)
    }

    /// The exit of a message that has come to a queue.
    fn enter(&mut self, vhost: &Vhost<'a>, queue: &'a str, mut message: MessageKind<'a>) -> Option<usize> {
        let settings = &vhost.queues.get(queue)?.settings;
        let exchange = settings.dead_letter_exchange?.value;
        if let Some(key) = settings.dead_letter_routing_key {
            message.key = RoutingKey::exact(key.value);
        }
        Some(*self.by_message.entry((queue, message)).or_insert_with(|| {
            self.by_queue.entry(queue).or_default().push(self.exits.len());
            self.exits.push(Exit { queue, exchange, message, destinations: Vec::new() });
            self.exits.len() - 1
        }))
    }

    fn route_new(&mut self, vhost: &Vhost<'a>, budget: &mut Budget) -> Result<(), TopologyTooLarge> {
        while let Some(exit) = self.exits.get(self.routed) {
            let destinations = route(vhost, exit.exchange, exit.message, budget)?.into_iter();
            let destinations = destinations.map(|destination| {
                let next = self.enter(vhost, destination.queue, destination.message);
                (destination, next)
            });
            let destinations = destinations.collect();
            if let Some(exit) = self.exits.get_mut(self.routed) {
                exit.destinations = destinations;
            }
            self.routed += 1;
        }
        Ok(())
    }
}

impl<'a> Exit<'a> {
    pub fn edges(&self) -> impl Iterator<Item = Edge<'_, 'a>> {
        self.destinations.iter().map(move |(destination, _)| (self, destination))
    }
}
