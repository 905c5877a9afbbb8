use std::io;
use std::path::PathBuf;

use slurmd_hash::CoverageError;
use slurmd_wire::ReturnCode;

/// Why a token could not be made or opened.
#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("munged does not answer on {}: {cause}", socket.display())]
    DaemonDown { socket: PathBuf, cause: io::Error },
    #[error("munged failed with error {code}: {text}")]
    DaemonFailed { code: u8, text: String },
    #[error("the token or its payload is larger than munged allows")]
    TooLarge,
    #[error("the token is malformed: {0}")]
    Malformed(String),
    #[error("the token was made with another MUNGE key, or was damaged")]
    OtherKey,
    #[error("the token was made with another key than the one in {}, or was damaged", .0.display())]
    OtherSlurmKey(PathBuf),
    #[error("the token was made with the key {id:?}, which is not in {}", file.display())]
    UnknownKey { id: String, file: PathBuf },
    #[error("the token was made with the key {id:?}, which expired {since} s ago")]
    KeyExpired { id: String, since: u64 },
    #[error("the token was made for another purpose")]
    OtherPurpose,
    #[error("neither slurmd nor sackd answers on a SACK socket: {0}")]
    SackDown(io::Error),
    #[error("the daemon on the SACK socket refuses the token; its log says why")]
    SackRefused,
    #[error("the token is {age} s old but lives {ttl} s; check that the clocks agree")]
    Expired { age: u32, ttl: u32 },
    #[error("the token was made {ahead} s in the future; check that the clocks agree")]
    Rewound { ahead: u32 },
    #[error("the token was used before")]
    Replayed,
    #[error("the token is meant for another user; check SlurmdUser")]
    WrongReader,
}

/// Why a message is not authentic.
#[derive(Debug, thiserror::Error)]
pub enum AuthError {
    #[error(transparent)]
    Token(#[from] TokenError),
    #[error("the message has no authentication token")]
    Missing,
    #[error("the message uses {}, but AuthType is {}", plugin_name(*found), plugin_name(*ours))]
    OtherPlugin { found: u32, ours: u32 },
    #[error("uid {uid}, gid {gid} is refused: Slurm reserves 99 for nobody")]
    Nobody { uid: u32, gid: u32 },
    #[error("from uid {uid}: {cause}")]
    Coverage { uid: u32, cause: CoverageError },
    #[error(
        "the token of uid {uid} covers only the type, but Slurm would have hashed this message"
    )]
    TypeOnly { uid: u32 },
    #[error("uid {uid} sent no hash, which CommunicationParameters=block_zero_hash forbids")]
    Unhashed { uid: u32 },
    #[error("the token of uid {uid} is no slurmstepd's introduction")]
    NoIntroduction { uid: u32 },
}

impl AuthError {
    /// What stock answers.
    pub fn return_code(&self) -> ReturnCode {
        match self {
            Self::Coverage { .. } | Self::TypeOnly { .. } | Self::Unhashed { .. } => {
                ReturnCode::INCOMPLETE_PACKET
            }
            _ => ReturnCode::AUTHENTICATION_ERROR,
        }
    }
}

fn plugin_name(id: u32) -> String {
    use slurmd_wire::AuthBlock;
    match id {
        AuthBlock::NONE => "auth/none".into(),
        AuthBlock::MUNGE => "auth/munge".into(),
        AuthBlock::JWT => "auth/jwt".into(),
        AuthBlock::SLURM => "auth/slurm".into(),
        _ => format!("authentication plugin {id}"),
    }
}

/// Why a job credential or a table of node addresses is not the controller's word.
#[derive(Debug, thiserror::Error)]
pub enum CredentialError {
    #[error("the credential is not signed")]
    Unsigned,
    #[error("the credential's signature is not valid: {0}")]
    Token(#[from] TokenError),
    #[error("the credential was signed by uid {0}, who is neither root nor SlurmUser")]
    Signer(u32),
    #[error("the credential is not for uid {uid} with gid {gid}")]
    OtherUser { uid: u32, gid: u32 },
    #[error("the credential differs from what was signed")]
    Altered,
    #[error(
        "the credential is {age} s old but lives {lifetime} s (AuthInfo=cred_expire); if it is new, the clocks differ by that much"
    )]
    Expired { age: u64, lifetime: u64 },
    #[error("the credential is for uid or gid 99, which Slurm reserves for nobody")]
    Nobody,
    #[error("uid {0} is neither root nor SlurmUser, and so needs a signed credential")]
    Unprivileged(u32),
    #[error("the credential's content is malformed: {0}")]
    Malformed(#[from] slurmd_wire::Error),
}

impl CredentialError {
    /// What stock answers.
    pub fn return_code(&self) -> ReturnCode {
        match self {
            Self::Expired { .. } | Self::Token(TokenError::Expired { .. }) => {
                ReturnCode::CREDENTIAL_EXPIRED
            }
            Self::Token(TokenError::Replayed) => ReturnCode::CREDENTIAL_REPLAYED,
            Self::Unprivileged(_) => ReturnCode::ACCESS_DENIED,
            _ => ReturnCode::INVALID_JOB_CREDENTIAL,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SelfTestError {
    #[error(transparent)]
    Token(#[from] TokenError),
    #[error("munged lets this user open tokens that are meant for others; Slurm forbids that")]
    ReaderNotEnforced,
}
