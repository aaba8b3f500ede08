use lapin::protocol::{AMQPClass, basic, parse_class};
use proptest::prelude::*;

use super::*;
use crate::broker::siphon::CONSUMER_TAG;
use crate::message::arbitrary;

fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
    [&[kind, 0, 7], (payload.len() as u32).to_be_bytes().as_slice(), payload, &[FRAME_END]].concat()
}

/// One delivery, as the broker writes it.
fn delivery(consumer: &str, route: &Route, properties: &[u8], body: &[u8]) -> Vec<u8> {
    let mut method = vec![0, 60, 0, 60];
    wire::put_short(&mut method, consumer.as_bytes());
    method.extend([0, 0, 0, 0, 0, 0, 1, 2, 1]);
    wire::put_short(&mut method, &route.exchange);
    wire::put_short(&mut method, &route.routing_key);
    let header = [&[0, 60, 0, 0], (body.len() as u64).to_be_bytes().as_slice(), properties].concat();
    let parts = if consumer == CONSUMER_TAG { body.chunks(7).collect() } else { vec![body] };
    let body = parts.into_iter().map(|part| frame(BODY_FRAME, part));
    [frame(METHOD_FRAME, &method), frame(HEADER_FRAME, &header)].into_iter().chain(body).flatten().collect()
}

type Taken = Vec<(u16, RawDelivery)>;

fn translate(stream: &[u8], chunk: usize) -> io::Result<(Vec<u8>, Taken)> {
    let mut taken = Vec::new();
    let (mut shield, mut input, mut output) = (Shield::default(), BytesMut::new(), Vec::new());
    for chunk in stream.chunks(chunk) {
        input.extend_from_slice(chunk);
        shield.translate(&mut input, &mut output, |channel, raw| taken.push((channel, raw)))?;
    }
    Ok((output, taken))
}

/// The next delivery, read with the client's own parsers.
fn parse(stream: &mut Bytes) -> lapin::message::Delivery {
    let [method, header, body] = [(); 3].map(|()| {
        stream.advance(3);
        let payload = wire::long_bytes(stream).unwrap();
        assert_eq!(stream.get_u8(), FRAME_END);
        payload
    });
    let AMQPClass::Basic(basic::AMQPMethod::Deliver(deliver)) = parse_class(&method[..]).unwrap().1 else {
        panic!("not a delivery");
    };
    let mut delivery =
        lapin::message::Delivery::mock(0, deliver.exchange, deliver.routing_key, false, body.to_vec());
    delivery.properties = basic::parse_properties(&header[HEADER_PREFIX..]).unwrap().1;
    delivery
}

fn sent() -> impl Strategy<Value = (Route, Vec<u8>, Bytes)> {
    let route = (arbitrary::short(), arbitrary::short())
        .prop_map(|(exchange, routing_key)| Route { exchange, routing_key });
    let properties = prop_oneof![
        arbitrary::properties().prop_map(|properties| wire::encode(&properties)),
        prop::collection::vec(any::<u8>(), 0..200),
    ];
    (route, properties, arbitrary::short())
}

proptest! {
    #![proptest_config(arbitrary::seeded())]

    #[test]
    fn the_client_parses_any_delivery_and_nothing_is_lost(all in prop::collection::vec(sent(), 1..4), chunk in 1..3000usize) {
        let stream: Vec<u8> = all.iter().flat_map(|(route, properties, body)| delivery("other", route, properties, body)).collect();
        let mut output = Bytes::from(translate(&stream, chunk)?.0);
        for (route, properties, body) in all {
            let received = parse(&mut output);
            prop_assert_eq!(reveal(&received), (route, properties.into()));
            prop_assert_eq!(received.data, body);
        }
        prop_assert!(output.is_empty());
    }

    #[test]
    fn a_subscriptions_deliveries_are_taken_whole_and_other_frames_pass(all in prop::collection::vec(sent(), 1..4), chunk in 1..3000usize) {
        let mut stream = Vec::new();
        for (route, properties, body) in &all {
            stream.extend(delivery(CONSUMER_TAG, route, properties, body).into_iter().chain(HEARTBEAT));
        }
        let heartbeats = HEARTBEAT.repeat(all.len());
        let expected = all.into_iter().map(|(route, properties, body)| {
            (7, RawDelivery { tag: 258, redelivered: true, route, properties: properties.into(), body: body.into() })
        });
        prop_assert_eq!(translate(&stream, chunk)?, (heartbeats, expected.collect()));
    }

    #[test]
    fn deliveries_whose_frames_alternate_between_channels_stay_apart(two in [sent(), sent()], chunk in 1..3000usize) {
        let mut rests = two.each_ref().map(|(route, properties, body)| Bytes::from(delivery(CONSUMER_TAG, route, properties, body)));
        let mut stream = Vec::new();
        while rests.iter().any(|rest| !rest.is_empty()) {
            for (channel, rest) in (0..).zip(&mut rests).filter(|(_, rest)| !rest.is_empty()) {
                let size = (&rest[3..]).get_u32() as usize;
                let mut frame = rest.split_to(FRAME_PREFIX + size + 1).to_vec();
                frame[2] = channel;
                stream.extend(frame);
            }
        }
        let mut taken = translate(&stream, chunk)?.1;
        taken.sort_by_key(|(channel, _)| *channel);
        let taken: Vec<_> = taken.into_iter().map(|(_, raw)| (raw.route, raw.properties.to_vec(), raw.body.into())).collect();
        prop_assert_eq!(taken, two);
    }

    #[test]
    fn a_damaged_stream_fares_the_same_however_it_is_split(
        (route, properties, body) in sent(),
        consumer in prop::sample::select(&[CONSUMER_TAG, "other"]),
        damage in arbitrary::damage(),
        chunk in 1..64usize,
    ) {
        let stream = damage.apply(delivery(consumer, &route, &properties, &body));
        prop_assert_eq!(translate(&stream, chunk).ok(), translate(&stream, usize::MAX).ok());
    }
}

#[test]
fn a_close_whose_text_is_cut_inside_a_character_can_be_parsed() {
    let close = frame(METHOD_FRAME, &[0, 20, 0, 40, 1, 148, 2, b'a', 0xc3, 0, 50, 0, 10]);
    let (output, _) = translate(&close, 64).unwrap();
    assert!(parse_class(&output[FRAME_PREFIX..]).is_ok());
}

#[test]
fn another_protocol_is_named_as_such() {
    let error = translate(b"HTTP/1.1 400 Bad Request\r\n", 64).unwrap_err();
    assert!(error.to_string().contains("not AMQP"));
}
