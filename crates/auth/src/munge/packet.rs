//! The packets on munged's socket. All integers are big-endian.

pub const HEADER_LEN: usize = 11;
/// munged takes payloads of 1 MiB, and packets of twice that to leave room for the armour.
pub const MAX_BODY_LEN: usize = 2 << 20;

const MAGIC: u32 = 0x0060_6d4b;
const VERSION: u8 = 4;
const DAEMONS_CHOICE: u8 = 1;
pub const ANYONE: u32 = u32::MAX;

pub const ENCODE_REQUEST: u8 = 2;
pub const ENCODE_RESPONSE: u8 = 3;
pub const DECODE_REQUEST: u8 = 4;
pub const DECODE_RESPONSE: u8 = 5;

pub mod code {
    pub const SUCCESS: u8 = 0;
    pub const BAD_ARG: u8 = 2;
    pub const BAD_CRED: u8 = 8;
    pub const BAD_REALM: u8 = 13;
    pub const INVALID: u8 = 14;
    pub const EXPIRED: u8 = 15;
    pub const REWOUND: u8 = 16;
    pub const REPLAYED: u8 = 17;
    pub const UNAUTHORIZED: u8 = 18;
}

/// Prepends the header. `None` if the body is too large for munged.
pub fn packet(kind: u8, retry: u8, body: &[u8]) -> Option<Vec<u8>> {
    let head = [&MAGIC.to_be_bytes()[..], &[VERSION, kind, retry]].concat();
    Some([head, counted(body)?].concat())
}

pub struct Header {
    pub kind: u8,
    pub body_len: usize,
}

impl Header {
    pub fn parse(bytes: &[u8; HEADER_LEN]) -> Option<Self> {
        let mut fields = Fields(bytes);
        let (magic, version, kind) = (fields.u32()?, fields.u8()?, fields.u8()?);
        let _retry = fields.u8()?;
        let body_len = usize::try_from(fields.u32()?).ok()?;
        (magic == MAGIC && version == VERSION && body_len <= MAX_BODY_LEN)
            .then_some(Self { kind, body_len })
    }
}

/// A `ttl` of 0 leaves the choice to munged.
pub fn encode_request(ttl: u32, reader: u32, payload: &[u8]) -> Option<Vec<u8>> {
    let (cipher, mac, zip, realm_len) = (DAEMONS_CHOICE, DAEMONS_CHOICE, DAEMONS_CHOICE, 0);
    let mut body = vec![cipher, mac, zip, realm_len];
    body.extend([ttl, reader, ANYONE].into_iter().flat_map(u32::to_be_bytes));
    body.extend(counted(payload)?);
    Some(body)
}

pub fn decode_request(token: &[u8]) -> Option<Vec<u8>> {
    counted(&[token, b"\0"].concat())
}

pub fn counted(bytes: &[u8]) -> Option<Vec<u8>> {
    let len = u32::try_from(bytes.len()).ok().filter(|_| bytes.len() <= MAX_BODY_LEN)?;
    Some([&len.to_be_bytes(), bytes].concat())
}

pub struct Status {
    pub code: u8,
    pub text: String,
}

pub struct EncodeResponse {
    pub status: Status,
    pub token: Vec<u8>,
}

impl EncodeResponse {
    pub fn parse(body: &[u8]) -> Option<Self> {
        let mut fields = Fields(body);
        Some(Self { status: fields.status()?, token: until_nul(fields.long()?).to_vec() })
    }
}

/// The fields after `status` hold for a good token, and for an expired, rewound or replayed one.
pub struct DecodeResponse {
    pub status: Status,
    pub ttl: u32,
    pub encoded_at: u32,
    pub decoded_at: u32,
    pub uid: u32,
    pub gid: u32,
    pub payload: Vec<u8>,
}

impl DecodeResponse {
    pub fn parse(body: &[u8]) -> Option<Self> {
        let mut fields = Fields(body);
        let status = fields.status()?;
        let _cipher_mac_zip = fields.take(3)?;
        let _realm = fields.short()?;
        let ttl = fields.u32()?;
        let _origin = fields.short()?;
        let (encoded_at, decoded_at) = (fields.u32()?, fields.u32()?);
        let (uid, gid) = (fields.u32()?, fields.u32()?);
        let _reader_uid_gid = fields.take(8)?;
        let payload = fields.long()?.to_vec();
        Some(Self { status, ttl, encoded_at, decoded_at, uid, gid, payload })
    }
}

pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    fn u8(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub fn u32(&mut self) -> Option<u32> {
        Some(u32::from_be_bytes(self.take(4)?.try_into().ok()?))
    }

    /// Bytes after a one-byte length.
    fn short(&mut self) -> Option<&'a [u8]> {
        let len = self.u8()?;
        self.take(len.into())
    }

    /// Bytes after a four-byte length.
    pub fn long(&mut self) -> Option<&'a [u8]> {
        let len = self.u32()?;
        self.take(len.try_into().ok()?)
    }

    fn status(&mut self) -> Option<Status> {
        let code = self.u8()?;
        Some(Status { code, text: String::from_utf8_lossy(until_nul(self.short()?)).into_owned() })
    }
}
