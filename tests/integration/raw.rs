//! A client that sends protocol messages byte for byte, also those that no driver would.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use crate::harness::Server;

/// Far longer than any answer takes, so that a hang fails instead of stalling the suite.
const READ_TIMEOUT: Duration = Duration::from_secs(100);

pub(crate) struct Raw {
    socket: TcpStream,
    /// The process id and the secret.
    key: Vec<u8>,
    /// What the server last said in the course of a login.
    pub(crate) challenge: String,
}

impl Raw {
    /// A socket on which nothing has been said.
    pub(crate) fn open(server: &Server) -> Self {
        let socket = TcpStream::connect(server.address).unwrap();
        socket.set_read_timeout(Some(READ_TIMEOUT)).unwrap();
        Self { socket, key: Vec::new(), challenge: String::new() }
    }

    pub(crate) fn connect(server: &Server) -> Self {
        let mut raw = Self::open(server);
        assert!(raw.ask(&[startup(0, "user\0skein\0")]).ends_with("Z(I)"));
        raw
    }

    /// Sends messages in one write.
    pub(crate) fn send(&mut self, messages: &[Vec<u8>]) {
        self.socket.write_all(&messages.concat()).unwrap();
    }

    /// Sends as much as the server takes without a pause.
    pub(crate) fn offer(&mut self, bytes: &[u8]) {
        self.socket.set_write_timeout(Some(Duration::from_millis(200))).unwrap();
        let _stalled = self.socket.write_all(bytes);
    }

    /// Sends messages and sums up the answer, as far as ReadyForQuery or the end of the connection.
    pub(crate) fn ask(&mut self, messages: &[Vec<u8>]) -> String {
        self.send(messages);
        let mut answer = vec![self.next()];
        while answer.last().is_some_and(|last| !last.starts_with('Z') && last != "closed") {
            answer.push(self.next());
        }
        answer.join(" ")
    }

    /// The next message as its tag and what matters of its body, such as `C(SELECT 1)`.
    pub(crate) fn next(&mut self) -> String {
        let mut header = [0; 5];
        match self.socket.read_exact(&mut header) {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => panic!("no answer"),
            Err(_) => return "closed".into(),
            Ok(()) => {}
        }
        let [tag, length @ ..] = header;
        let mut body = vec![0; u32::from_be_bytes(length) as usize - 4];
        self.socket.read_exact(&mut body).unwrap();
        let mut texts = body.split(|byte| *byte == 0);
        let gist = match tag {
            b'C' | b'Z' | b'd' => texts.next().unwrap().escape_ascii().to_string(),
            b'E' => texts.find_map(|f| f.strip_prefix(b"C")).unwrap().escape_ascii().to_string(),
            b'S' => texts.take(2).map(String::from_utf8_lossy).collect::<Vec<_>>().join("="),
            b'D' => values(&body[2..]).join(","),
            b'R' => {
                self.challenge = String::from_utf8_lossy(&body[4..]).into();
                return "R".into();
            }
            b'K' => {
                self.key = body;
                return "K".into();
            }
            _ => return char::from(tag).into(),
        };
        format!("{}({gist})", char::from(tag))
    }

    /// Asks, on a second connection, that this one's statement be cancelled.
    pub(crate) fn cancel(&self, server: &Server, has_the_secret: bool) {
        let mut key = self.key.clone();
        key[7] ^= u8::from(!has_the_secret);
        let request = [&16_u32.to_be_bytes()[..], &80_877_102_u32.to_be_bytes(), &key].concat();
        assert_eq!(Self::open(server).ask(&[request]), "closed");
    }
}

fn values(mut row: &[u8]) -> Vec<String> {
    let mut values = Vec::new();
    while let Some((length, rest)) = row.split_first_chunk() {
        let value;
        (value, row) = rest.split_at(i32::from_be_bytes(*length).max(0) as usize);
        values.push(value.escape_ascii().to_string());
    }
    values
}

/// For protocol 3.`minor`. `pairs` are names and values, each ended by a NUL.
pub(crate) fn startup(minor: u8, pairs: &str) -> Vec<u8> {
    message(0, &[&[0, 3, 0, minor], pairs.as_bytes(), b"\0"].concat())[1..].to_vec()
}

pub(crate) fn message(tag: u8, body: &[u8]) -> Vec<u8> {
    [&[tag], &(body.len() as u32 + 4).to_be_bytes()[..], body].concat()
}

pub(crate) fn query(sql: &str) -> Vec<u8> {
    message(b'Q', format!("{sql}\0").as_bytes())
}

pub(crate) fn parse(name: &str, sql: &str) -> Vec<u8> {
    message(b'P', format!("{name}\0{sql}\0\0\0").as_bytes())
}

/// Binds parameters in text, and asks for results in `formats`.
pub(crate) fn bind(portal: &str, statement: &str, values: &[&str], formats: &[u8]) -> Vec<u8> {
    let mut body = format!("{portal}\0{statement}\0\0\0").into_bytes();
    body.extend([0, values.len() as u8]);
    for value in values {
        body.extend((value.len() as u32).to_be_bytes());
        body.extend(value.as_bytes());
    }
    body.extend([0, formats.len() as u8]);
    body.extend(formats.iter().flat_map(|format| [0, *format]));
    message(b'B', &body)
}

pub(crate) fn execute(portal: &str, limit: i32) -> Vec<u8> {
    message(b'E', &[portal.as_bytes(), b"\0", &limit.to_be_bytes()].concat())
}

pub(crate) fn sync() -> Vec<u8> {
    message(b'S', b"")
}
