//! From a new socket to a verified user: TLS, the startup packet and SCRAM.
//!
//! Nothing is read ahead here, so no byte that arrived before TLS or before the login can be taken
//! for one that came after.

use pgwire::api::auth::sasl::scram::ScramServerAuth;
use pgwire::error::PgWireError;
use skein_base::error::{Result, bail, error};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::client::{Socket, connection_lost};
use super::output::OutputBuffer;
use super::request::MessageReader;
use crate::listener::{Logins, authentication_failed};

const VERSION: u32 = 3 << 16;
const CANCEL_REQUEST: u32 = 80_877_102;
const TLS_REQUEST: u32 = 80_877_103;
const GSS_REQUEST: u32 = 80_877_104;

/// The first byte of a TLS handshake, with which newer clients may begin at once.
const TLS_RECORD: u8 = 0x16;

const MAX_PACKET_BYTES: u32 = 10_000;

const AUTHENTICATION_OK: u32 = 0;
const SASL: u32 = 10;
const SASL_CONTINUE: u32 = 11;
const SASL_FINAL: u32 = 12;

/// The TLS and channel-binding state of a listener that has a certificate.
pub(super) struct TlsConfig {
    pub(super) acceptor: TlsAcceptor,
    pub(super) scram: ScramServerAuth,
}

/// The client's first packet after encryption is negotiated.
pub(super) enum Greeting {
    Cancel { pid: i32, secret: u32 },
    Startup(Startup),
}

#[derive(Default)]
pub(super) struct Startup {
    pub(super) user: String,
    pub(super) database: String,
    pub(super) settings: Vec<(String, String)>,
}

pub(super) struct Handshake {
    pub(super) socket: Box<dyn Socket>,
    pub(super) output: OutputBuffer,
    pub(super) is_encrypted: bool,
    scram: ScramServerAuth,
    /// The first packet that was not about encryption.
    packet: Result<Vec<u8>>,
}

impl Handshake {
    /// Negotiates encryption and reads the client's first real packet.
    pub(super) async fn begin(
        mut tcp: TcpStream,
        tls: Option<&TlsConfig>,
    ) -> std::io::Result<Self> {
        let mut first = [0];
        tcp.peek(&mut first).await?;
        let mut tls_asked = first == [TLS_RECORD];
        let tls = loop {
            if let Some(tls) = tls.filter(|_| tls_asked) {
                break tls;
            }
            let packet = read_packet(&mut tcp).await;
            match packet.as_deref().map(|packet| MessageReader(packet).u32()) {
                Ok(Ok(request @ (TLS_REQUEST | GSS_REQUEST))) => {
                    tls_asked = request == TLS_REQUEST;
                    tcp.write_u8(if tls_asked && tls.is_some() { b'S' } else { b'N' }).await?;
                }
                _ => return Ok(Self::new(tcp, ScramServerAuth::new(), packet)),
            }
        };
        let mut socket = tls.acceptor.accept(tcp).await?;
        let packet = read_packet(&mut socket).await;
        Ok(Self { is_encrypted: true, ..Self::new(socket, tls.scram.clone(), packet) })
    }

    fn new(socket: impl Socket + 'static, scram: ScramServerAuth, packet: Result<Vec<u8>>) -> Self {
        Self {
            socket: Box::new(socket),
            output: OutputBuffer::default(),
            is_encrypted: false,
            scram,
            packet,
        }
    }

    pub(super) fn greeting(&mut self) -> Result<Greeting> {
        let mut body = MessageReader(self.packet.as_deref().map_err(Clone::clone)?);
        let version = body.u32()?;
        if version == CANCEL_REQUEST {
            return Ok(Greeting::Cancel { pid: body.u32()?.cast_signed(), secret: body.u32()? });
        }
        if version >> 16 != VERSION >> 16 {
            let (major, minor) = (version >> 16, version & 0xffff);
            bail!(FeatureNotSupported, "unsupported frontend protocol {major}.{minor}");
        }
        let mut startup = Startup::default();
        let mut extensions = Vec::new();
        while let name = body.text()?
            && !name.is_empty()
        {
            match (name, body.text()?.to_owned()) {
                ("user", user) => startup.user = user,
                ("database", database) => startup.database = database,
                // `options` go first, so that a setting named in the packet itself wins.
                ("options", options) => {
                    drop(startup.settings.splice(..0, split_options(&options)?))
                }
                ("replication", value)
                    if skein_base::codec::parse_bool(&value).is_ok_and(|on| !on) => {}
                ("replication", _) => bail!(FeatureNotSupported, "replication is not supported"),
                _ if name.starts_with("_pq_.") => extensions.push(name.to_owned()),
                (_, value) => startup.settings.push((name.to_owned(), value)),
            }
        }
        if version != VERSION || !extensions.is_empty() {
            self.output.negotiate(VERSION, &extensions);
        }
        if startup.user.is_empty() {
            bail!(InvalidAuthorizationSpecification, "no user name specified in startup packet");
        }
        Ok(Greeting::Startup(startup))
    }

    pub(super) async fn authenticate(&mut self, user: &str, logins: &Logins) -> Result<()> {
        if let Some(verifier) = logins.verifier(user).await? {
            let failed = |cause| match cause {
                PgWireError::InvalidPassword(_) => authentication_failed(user),
                cause => error!(ProtocolViolation, "malformed SCRAM message: {cause}"),
            };
            let mechanisms = match self.scram.supports_channel_binding() {
                true => "SCRAM-SHA-256-PLUS\0SCRAM-SHA-256\0\0",
                false => "SCRAM-SHA-256\0\0",
            };
            let first = self.exchange_sasl(SASL, mechanisms).await?;
            let mut body = MessageReader(&first);
            let (chosen, first) = (body.text()?, body.value()?.unwrap_or_default());
            if !mechanisms.split('\0').any(|offered| offered == chosen && !offered.is_empty())
                || chosen.ends_with("-PLUS") != first.starts_with(b"p=")
            {
                bail!(ProtocolViolation, "client selected an invalid SASL mechanism");
            }
            let begun = self.scram.on_client_first_message_with_secret(first, verifier.into());
            let (challenge, exchange) = begun.map_err(failed)?;
            let proof = self.exchange_sasl(SASL_CONTINUE, &challenge).await?;
            let signature = exchange.on_client_final_message(&proof).map_err(failed)?;
            self.output.authentication(SASL_FINAL, signature.as_bytes());
        }
        self.output.authentication(AUTHENTICATION_OK, &[]);
        Ok(())
    }

    async fn exchange_sasl(&mut self, step: u32, data: &str) -> Result<Vec<u8>> {
        self.output.authentication(step, data.as_bytes());
        self.output.send(&mut self.socket).await.map_err(connection_lost)?;
        match self.socket.read_u8().await.map_err(connection_lost)? {
            b'p' => read_packet(&mut self.socket).await,
            tag => bail!(ProtocolViolation, "expected SASL response, got message type {tag}"),
        }
    }
}

async fn read_packet(socket: &mut impl Socket) -> Result<Vec<u8>> {
    let length = socket.read_u32().await.map_err(connection_lost)?;
    if !(8..=MAX_PACKET_BYTES).contains(&length) {
        bail!(ProtocolViolation, "invalid length of startup packet");
    }
    let mut packet = vec![0; length as usize - 4];
    socket.read_exact(&mut packet).await.map_err(connection_lost)?;
    Ok(packet)
}

/// The settings in `-c name=value --other-name=value`, where a backslash protects a space.
fn split_options(options: &str) -> Result<Vec<(String, String)>> {
    let mut words = vec![String::new()];
    let mut chars = options.chars();
    while let Some(char) = chars.next() {
        match (char, words.last_mut()) {
            ('\\', Some(word)) => word.extend(chars.next()),
            (_, Some(word)) if !char.is_ascii_whitespace() => word.push(char),
            _ => words.push(String::new()),
        }
    }
    let mut words = words.iter().filter(|word| !word.is_empty());
    let mut settings = Vec::new();
    while let Some(word) = words.next() {
        let assignment = match word.strip_prefix("-c").or(word.strip_prefix("--")) {
            Some("") => words.next().map(String::as_str),
            attached => attached,
        };
        let Some((name, value)) = assignment.and_then(|text| text.split_once('=')) else {
            bail!(SyntaxError, "invalid option \"{word}\": write -c name=value");
        };
        settings.push((name.replace('-', "_"), value.to_owned()));
    }
    Ok(settings)
}
