use lapin::protocol::{AMQPClass, basic, parse_class};
use proptest::prelude::*;

use super::*;
use crate::message::{arbitrary, wire};

const CHANNEL: u16 = 263;

/// The method that carries a message, and the message.
type Sent = (u8, RawDelivery);

fn frame(kind: u8, channel: u16, payload: &[u8]) -> Vec<u8> {
    [&[kind][..], &channel.to_be_bytes(), &(payload.len() as u32).to_be_bytes(), payload, &[FRAME_END]]
        .concat()
}

/// As the broker writes them.
fn frames(channel: u16, (method, RawDelivery { route, properties, body, .. }): &Sent) -> Vec<Vec<u8>> {
    let tag_and_flag = [0, 0, 0, 0, 0, 0, 1, 2, 1];
    let mut fields = vec![0, BASIC, 0, *method];
    match *method {
        DELIVER => fields.extend(b"\x08consumer".iter().chain(&tag_and_flag)),
        GET_OK => fields.extend(tag_and_flag),
        _ => fields.extend(b"\x01\x38\x08NO_ROUTE"),
    }
    wire::put_short(&mut fields, &route.exchange);
    wire::put_short(&mut fields, &route.routing_key);
    if *method == GET_OK {
        fields.extend(9u32.to_be_bytes());
    }
    let header = [&[0, BASIC, 0, 0][..], &(body.len() as u64).to_be_bytes(), properties].concat();
    let body = body.chunks(7).map(|part| frame(BODY_FRAME, channel, part));
    [frame(METHOD_FRAME, channel, &fields), frame(HEADER_FRAME, channel, &header)]
        .into_iter()
        .chain(body)
        .collect()
}

/// With the messages by channel.
type Decoded = (Rest, Vec<(u16, RawDelivery)>);

fn decode(stream: &[u8], chunk: usize) -> io::Result<Decoded> {
    let (mut decoder, mut input) = (Decoder::default(), BytesMut::new());
    let (mut rest, mut messages) = (Rest::default(), Vec::new());
    for chunk in stream.chunks(chunk) {
        input.extend_from_slice(chunk);
        decoder.decode(&mut input, &mut rest, |channel, raw| messages.push((channel, raw)))?;
    }
    Ok((rest, messages))
}

fn sent() -> impl Strategy<Value = Sent> {
    let properties = prop_oneof![
        arbitrary::properties().prop_map(|properties| wire::encode(&properties)),
        prop::collection::vec(any::<u8>(), 0..200),
    ];
    let method = prop::sample::select(&[DELIVER, GET_OK, RETURN]);
    (method, [(); 3].map(|()| arbitrary::short()), properties).prop_map(
        |(method, [exchange, routing_key, body], properties)| {
            let route = Route { exchange, routing_key };
            (
                method,
                RawDelivery {
                    tag: 258,
                    redelivered: true,
                    route,
                    properties: properties.into(),
                    body,
                    ..RawDelivery::default()
                },
            )
        },
    )
}

proptest! {
    #![proptest_config(arbitrary::seeded())]

    #[test]
    fn any_message_is_taken_whole_and_lapin_sees_no_byte_of_it(all in prop::collection::vec(sent(), 1..4), chunk in 1..3000usize) {
        let (mut stream, mut for_lapin) = (Vec::new(), Vec::new());
        for sent in &all {
            stream.extend(frames(CHANNEL, sent).concat().into_iter().chain(HEARTBEAT));
            for_lapin.extend(get_empty(CHANNEL).into_iter().filter(|_| sent.0 == GET_OK).chain(HEARTBEAT));
        }
        let (returns, messages): (Vec<_>, _) = all.into_iter().partition(|(method, _)| *method == RETURN);
        let events = vec![(CHANNEL, PublishEvent::Returned); returns.len()];
        let messages = messages.into_iter().map(|(_, delivery)| (CHANNEL, delivery));
        prop_assert_eq!(decode(&stream, chunk)?, (Rest { for_lapin, events }, messages.collect()));
    }

    #[test]
    fn messages_whose_frames_alternate_between_channels_stay_apart([one, two] in [sent(), sent()], chunk in 1..3000usize) {
        let (one, two) = ((DELIVER, one.1), (GET_OK, two.1));
        let mut mixed: Vec<_> = [frames(1, &one), frames(2, &two)].into_iter().flat_map(|frames| (0..).zip(frames)).collect();
        mixed.sort_by_key(|(position, _)| *position);
        let stream: Vec<_> = mixed.into_iter().flat_map(|(_, frame)| frame).collect();
        let mut messages = decode(&stream, chunk)?.1;
        messages.sort_by_key(|(channel, _)| *channel);
        prop_assert_eq!(messages, [(1, one.1), (2, two.1)]);
    }

    #[test]
    fn a_damaged_stream_fares_the_same_however_it_is_split(sent in sent(), damage in arbitrary::damage(), chunk in 1..64usize) {
        let stream = damage.apply(frames(CHANNEL, &sent).concat());
        prop_assert_eq!(decode(&stream, chunk).ok(), decode(&stream, usize::MAX).ok());
    }
}

#[test]
fn lapin_can_parse_the_answer_that_it_gets_to_a_get() {
    let answer = get_empty(CHANNEL);
    let payload = &answer[FRAME_PREFIX..answer.len() - 1];
    assert_eq!(frame(METHOD_FRAME, CHANNEL, payload), answer);
    assert!(matches!(parse_class(payload), Ok(([], AMQPClass::Basic(basic::AMQPMethod::GetEmpty(_))))));
}

#[test]
fn a_close_whose_text_is_cut_inside_a_character_can_be_parsed() {
    let close = frame(METHOD_FRAME, CHANNEL, &[0, 20, 0, 40, 1, 148, 2, b'a', 0xc3, 0, 50, 0, 10]);
    let (Rest { for_lapin, events }, _) = decode(&close, 64).unwrap();
    assert!(parse_class(&for_lapin[FRAME_PREFIX..]).is_ok());
    let [(CHANNEL, PublishEvent::Closed(why))] = &events[..] else { panic!("{events:?}") };
    assert_eq!(crate::broker::error::describe(why), "a?");
}

#[test]
fn confirms_and_refusals_bypass_lapin() {
    // The second bit of a refusal is `requeue`.
    let answers = [(ACK, 0), (ACK, 1), (NACK, 2), (NACK, 3)];
    let stream = answers.map(|(method, flags)| {
        frame(METHOD_FRAME, CHANNEL, &[0, BASIC, 0, method, 0, 0, 0, 0, 0, 0, 1, 2, flags])
    });
    let events =
        [(true, false), (true, true), (false, false), (false, true)].map(|(is_confirmed, multiple)| {
            (CHANNEL, PublishEvent::Answered { number: 258, multiple, is_confirmed })
        });
    assert_eq!(decode(&stream.concat(), 5).unwrap().0, Rest { for_lapin: Vec::new(), events: events.into() });
}

#[test]
fn another_protocol_is_named_as_such() {
    let error = decode(b"HTTP/1.1 400 Bad Request\r\n", 64).unwrap_err();
    assert!(error.to_string().contains("not AMQP"));
}
