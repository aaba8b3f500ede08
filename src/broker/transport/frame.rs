//! The little of AMQP's framing that is read and written outside lapin.

pub const METHOD_FRAME: u8 = 1;
pub const HEADER_FRAME: u8 = 2;
pub const BODY_FRAME: u8 = 3;
pub const HEARTBEAT_FRAME: u8 = 8;
pub const FRAME_END: u8 = 0xCE;

/// The type, the channel and the size.
pub const FRAME_PREFIX: usize = 7;

/// What a client sends before its first frame.
pub const PROTOCOL_HEADER_BYTES: usize = 8;

pub const BASIC: u8 = 60;
pub const ACK: u8 = 80;

/// How far into a frame a stream of bytes has got.
pub enum FramePosition {
    /// `last_four` are the size, once the prefix is whole.
    Prefix {
        seen: usize,
        last_four: u32,
    },
    Payload {
        left: usize,
    },
}

impl FramePosition {
    const BETWEEN: Self = Self::Prefix { seen: 0, last_four: 0 };

    pub fn start() -> Self {
        Self::Payload { left: PROTOCOL_HEADER_BYTES }
    }

    pub fn is_between_frames(&self) -> bool {
        matches!(self, Self::Prefix { seen: 0, .. })
    }

    /// The frame has at least this many bytes more.
    pub fn known_rest(&self) -> usize {
        match *self {
            Self::Prefix { seen, .. } => FRAME_PREFIX - seen,
            Self::Payload { left } => left,
        }
    }

    pub fn advance(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let (part, rest) = bytes.split_at(self.known_rest().min(bytes.len()));
            let ends = part.len() == self.known_rest();
            *self = match *self {
                Self::Prefix { seen, last_four } => {
                    let last_four = part.iter().fold(last_four, |four, byte| four << 8 | u32::from(*byte));
                    if ends {
                        Self::Payload { left: last_four as usize + size_of_val(&FRAME_END) }
                    } else {
                        Self::Prefix { seen: seen + part.len(), last_four }
                    }
                }
                Self::Payload { .. } if ends => Self::BETWEEN,
                Self::Payload { left } => Self::Payload { left: left - part.len() },
            };
            bytes = rest;
        }
    }
}
