//! A model of the store for bodies, which under [`Fault::NoRoom`] has no room for the large ones.

use super::World;
use super::broker::{Body, Handle, number};
use super::scenario::Fault;
use crate::message::{Delivery, Shortage};
use crate::queue::Event;

impl World {
    pub fn receive(&mut self, replica: usize, mut delivery: Delivery<Handle>) {
        let is_large = !number(&delivery.message.properties).is_multiple_of(3);
        let has_no_room = is_large && self.has(Fault::NoRoom, replica);
        let discarded = has_no_room
            && self.broker.prefetch(delivery.channel) > 1
            && self.broker.bodies(replica, Body::OverBudget) > 0;
        delivery.shortage = has_no_room.then(|| Box::new(Shortage { problem: "full".to_owned(), discarded }));

        let held = |world: &Self| world.replicas[replica].queue.as_ref().unwrap().snapshot().unacked;
        let (tag, before) = (delivery.handle.0, held(self));
        self.tell(replica, Event::Delivered(Box::new(delivery)));
        if held(self) == before {
            assert!(discarded || self.broker.bodies(replica, Body::Dropped) > 0, "a delivery was forgotten");
            self.broker.set_body(tag, Body::Dropped);
        } else if has_no_room {
            assert!(!discarded, "a message without its body was taken");
            self.broker.set_body(tag, Body::OverBudget);
            assert!(self.broker.bodies(replica, Body::OverBudget) <= 2, "over one large body for each lane");
        }
    }

    pub fn await_turn(&mut self, replica: usize) {
        match self.broker.bodies(replica, Body::OverBudget) {
            0 => self.soon(replica, move |world| world.tell(replica, Event::TurnCame)),
            _ => self.later(replica, self.scenario.slowest_call, move |world| world.await_turn(replica)),
        }
    }
}
