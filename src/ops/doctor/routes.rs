//! Every way that a dead letter can go in a vhost.
//!
//! Without `dead-letter-routing-key` a message keeps the key that it came with. So a queue has one
//! departure for each kind of letter that its bindings, or other queues' dead letters, bring to it.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::key::Key;
use super::routing::{Arrival, Budget, Letter, TooTangled, route};
use super::snapshot::DestinationType;
use super::vhost::Vhost;

pub struct Departure<'a> {
    pub queue: &'a str,
    pub exchange: &'a str,
    pub letter: Letter<'a>,
    /// Each with the departure that follows it, if that queue dead-letters too.
    pub arrivals: Vec<(Arrival<'a>, Option<usize>)>,
}

/// A departure, and one of its arrivals.
pub type Leg<'r, 'a> = (&'r Departure<'a>, &'r Arrival<'a>);

#[derive(Default)]
pub struct Routes<'a> {
    pub departures: Vec<Departure<'a>>,
    by_queue: HashMap<&'a str, Vec<usize>>,
    by_letter: HashMap<(&'a str, Letter<'a>), usize>,
    /// How many of the departures have their arrivals.
    routed: usize,
}

impl<'a> Routes<'a> {
    pub fn follow(vhost: &Vhost<'a>, budget: &mut Budget) -> Result<Self, TooTangled> {
        let settings = vhost.queues.values().map(|queue| &queue.settings);
        let for_dead_letters: HashSet<_> =
            settings.filter_map(|settings| Some(settings.dead_letter_exchange?.value)).collect();
        let mut routes = Self::default();
        let mut open_ended = BTreeMap::<_, Vec<_>>::new();
        for (name, exchange) in vhost.exchanges.iter().filter(|(name, _)| !name.is_empty()) {
            for binding in &exchange.bindings {
                let (DestinationType::Queue, letter) = (binding.destination_type, Letter::through(binding))
                else {
                    continue;
                };
                if letter.key == Key::ANY && letter.headers.is_none() && for_dead_letters.contains(name) {
                    open_ended.entry(binding.destination).or_default().push(letter);
                } else {
                    routes.enter(vhost, binding.destination, letter);
                }
            }
        }
        for name in vhost.queues.keys().filter(|name| !open_ended.contains_key(*name)) {
            if !routes.by_queue.contains_key(name) {
                routes.enter(vhost, name, Letter { key: Key::exact(name), headers: None });
            }
        }
        routes.route_new(vhost, budget)?;

        // A catch-all binding of a dead-letter exchange means any key only if no dead letter says which.
        for (queue, letters) in open_ended {
            if !routes.by_queue.contains_key(queue) {
                for letter in letters {
                    routes.enter(vhost, queue, letter);
                }
                routes.route_new(vhost, budget)?;
            }
        }
        Ok(routes)
    }

    pub fn from(&self, queue: &str) -> impl Iterator<Item = &Departure<'a>> + use<'_, 'a> {
        self.by_queue.get(queue).into_iter().flatten().filter_map(|index| self.departures.get(*index))
    }

    pub fn legs_from(&self, queue: &str) -> impl Iterator<Item = Leg<'_, 'a>> + use<'_, 'a> {
        self.from(queue).flat_map(Departure::legs)
    }

    /// The departure of a letter that has come to a queue.
    fn enter(&mut self, vhost: &Vhost<'a>, queue: &'a str, mut letter: Letter<'a>) -> Option<usize> {
        let settings = &vhost.queues.get(queue)?.settings;
        let exchange = settings.dead_letter_exchange?.value;
        if let Some(key) = settings.dead_letter_routing_key {
            letter.key = Key::exact(key.value);
        }
        Some(*self.by_letter.entry((queue, letter)).or_insert_with(|| {
            self.by_queue.entry(queue).or_default().push(self.departures.len());
            self.departures.push(Departure { queue, exchange, letter, arrivals: Vec::new() });
            self.departures.len() - 1
        }))
    }

    fn route_new(&mut self, vhost: &Vhost<'a>, budget: &mut Budget) -> Result<(), TooTangled> {
        while let Some(departure) = self.departures.get(self.routed) {
            let arrivals = route(vhost, departure.exchange, departure.letter, budget)?.into_iter();
            let arrivals = arrivals.map(|arrival| {
                let next = self.enter(vhost, arrival.queue, arrival.letter);
                (arrival, next)
            });
            let arrivals = arrivals.collect();
            if let Some(departure) = self.departures.get_mut(self.routed) {
                departure.arrivals = arrivals;
            }
            self.routed += 1;
        }
        Ok(())
    }
}

impl<'a> Departure<'a> {
    pub fn legs(&self) -> impl Iterator<Item = Leg<'_, 'a>> {
        self.arrivals.iter().map(move |(arrival, _)| (self, arrival))
    }
}
