//! Reading bodies within limits: on the size of each, on the memory of all, and on time.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::HeaderValue;
use tokio::time::{timeout, timeout_at};

use crate::fault::{Code, Fault, Result, refuse};
use crate::server::Server;

/// Bodies up to this size have some room of their own, so that large ones cannot shut them out.
const SMALL: usize = 1 << 20;
const ROOM_FOR_SMALL: usize = 64 << 20;

/// Counts the memory that the bodies of requests and answers take.
pub struct Buffers {
    held: AtomicUsize,
    largest: usize,
}

impl Buffers {
    pub fn new(largest: usize) -> Self {
        Self { held: AtomicUsize::new(0), largest }
    }

    pub fn held(&self) -> usize {
        self.held.load(Ordering::Relaxed)
    }

    /// Counts an answer until it has been sent. It is never refused, since its work has been done.
    pub fn hold(self: &Arc<Self>, bytes: Vec<u8>) -> Bytes {
        self.held.fetch_add(bytes.len(), Ordering::Relaxed);
        Bytes::from_owner(Buffer { buffers: self.clone(), bytes })
    }

    fn too_large(&self) -> Fault {
        Code::TooLarge.because(format!("the request is over the limit of {} bytes", self.largest))
    }
}

/// It counts only what has arrived, so a client that stalls holds no more than it has sent.
struct Buffer {
    buffers: Arc<Buffers>,
    bytes: Vec<u8>,
}

impl Buffer {
    fn new(buffers: &Arc<Buffers>) -> Self {
        Self { buffers: buffers.clone(), bytes: Vec::new() }
    }

    fn append(&mut self, more: &[u8]) -> Result<()> {
        let (buffers, length) = (&self.buffers, self.bytes.len() + more.len());
        if length > buffers.largest {
            return Err(buffers.too_large());
        }
        let room = buffers.largest.saturating_mul(4).saturating_add(if length <= SMALL {
            ROOM_FOR_SMALL
        } else {
            0
        });
        let grow = |held: usize| Some(held + more.len()).filter(|&held| held <= room);
        if buffers.held.fetch_update(Ordering::Relaxed, Ordering::Relaxed, grow).is_err() {
            refuse!(Busy, "the server has no room for more requests");
        }
        self.bytes.extend_from_slice(more);
        Ok(())
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.buffers.held.fetch_sub(self.bytes.len(), Ordering::Relaxed);
    }
}

pub async fn read(server: &Server, body: &mut Incoming, arrived: Instant) -> Result<Bytes> {
    if body.size_hint().lower() > server.buffers.largest as u64 {
        return Err(server.buffers.too_large());
    }
    let (mut buffer, limit) = (Buffer::new(&server.buffers), server.options.timeout);
    loop {
        match timeout_at((arrived + limit).into(), body.frame()).await {
            Ok(Some(Ok(frame))) => buffer.append(frame.data_ref().map_or(&[], |data| data))?,
            Ok(Some(Err(error))) => refuse!(Invalid, "the request's body is cut short or malformed: {error}"),
            Ok(None) => return Ok(Bytes::from_owner(buffer)),
            Err(_) => refuse!(SlowUpload, "the request's body did not arrive within {limit:?}"),
        }
    }
}

/// Reads and drops the rest of a body. Many clients send it all before they read, and would otherwise see a
/// broken connection in place of their answer.
pub fn discard(mut body: Incoming) {
    if !body.is_end_stream() {
        let rest = async move { while let Some(Ok(_)) = body.frame().await {} };
        tokio::spawn(timeout(Duration::from_secs(10), rest));
    }
}

pub fn decompress(buffers: &Arc<Buffers>, encoding: Option<&HeaderValue>, body: Bytes) -> Result<Bytes> {
    let encoding = encoding.map(|name| String::from_utf8_lossy(name.as_bytes()).to_ascii_lowercase());
    let mut decoder: Box<dyn Read> = match encoding.as_deref() {
        None | Some("identity") => return Ok(body),
        Some("gzip") => Box::new(MultiGzDecoder::new(&body[..])),
        Some("deflate") => Box::new(ZlibDecoder::new(&body[..])),
        Some(other) => refuse!(UnknownEncoding, "the encoding must be gzip or deflate, not {other:?}"),
    };
    let (mut buffer, mut chunk) = (Buffer::new(buffers), vec![0; 32 << 10]);
    tokio::task::block_in_place(|| {
        loop {
            match decoder.read(&mut chunk) {
                Ok(0) => return Ok(Bytes::from_owner(buffer)),
                Ok(length) => buffer.append(&chunk[..length])?,
                Err(error) => refuse!(Invalid, "the request cannot be decompressed: {error}"),
            }
        }
    })
}

/// Does work that takes time in proportion to `length`, without holding up other connections.
pub fn parse<T>(length: usize, work: impl FnOnce() -> T) -> T {
    if length > 64 << 10 { tokio::task::block_in_place(work) } else { work() }
}
