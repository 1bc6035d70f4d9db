//! Accepting connections, and closing them gracefully.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulConnection;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use super::{grpc, http};
use crate::server::Server;

/// For each protocol. Further ones wait to be accepted.
const CONNECTIONS: u32 = 4096;
/// How long a peer may say nothing, or take nothing of what is sent to it.
const PATIENCE: Duration = Duration::from_secs(120);
/// The most that is read ahead on a connection for HTTP, which is also the limit on a request's headers.
const READ_AHEAD: usize = 64 << 10;

#[derive(Clone, Copy)]
pub enum Protocol {
    Http,
    Grpc,
}

pub struct Listener(Protocol, TcpListener);

impl Listener {
    pub fn bind(protocol: Protocol, address: SocketAddr) -> Result<Self, String> {
        let name = match protocol {
            Protocol::Http => "HTTP",
            Protocol::Grpc => "gRPC",
        };
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            let listener = socket.listen(CONNECTIONS)?;
            log!("{name} on {}", listener.local_addr()?);
            Ok(Self(protocol, listener))
        };
        bind().map_err(|error: std::io::Error| format!("cannot listen for {name} on {address}: {error}"))
    }

    /// Goes on until `closing` is true. Each connection then finishes its requests.
    pub async fn accept(self, server: Arc<Server>, closing: watch::Receiver<bool>) {
        let Self(protocol, listener) = self;
        let places = Arc::new(Semaphore::new(CONNECTIONS as usize));
        let accept = async {
            while let Ok(place) = places.clone().acquire_owned().await {
                match listener.accept().await {
                    Ok((stream, peer)) => {
                        let connection = serve(protocol, stream, peer, server.clone(), closing.clone());
                        tokio::spawn(async move { (connection.await, place) });
                    }
                    // It has run out of files, most likely, until a connection ends.
                    Err(_) => sleep(Duration::from_millis(20)).await,
                }
            }
        };
        tokio::select! { biased; () = accept => {}, () = closed(closing.clone()) => {} }
    }
}

async fn closed(mut closing: watch::Receiver<bool>) {
    let _ = closing.wait_for(|&is_closing| is_closing).await;
}

async fn serve(
    protocol: Protocol,
    stream: TcpStream,
    peer: SocketAddr,
    server: Arc<Server>,
    closing: watch::Receiver<bool>,
) {
    let _ = stream.set_nodelay(true);
    #[cfg(target_os = "linux")]
    let _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, PATIENCE.as_millis() as u32);
    // A peer that has not said a word must not hold up a drain. One that has just connected gets a moment.
    tokio::select! {
        spoke = timeout(PATIENCE, greeting(protocol, &stream)) => if spoke.is_err() { return },
        () = async { closed(closing.clone()).await; sleep(Duration::from_millis(200)).await } => return,
    }

    let service = service_fn(move |request| {
        let server = server.clone();
        async move {
            Ok::<_, Infallible>(match protocol {
                Protocol::Http => http::answer(&server, peer.ip(), request).await,
                Protocol::Grpc => grpc::answer(&server, peer.ip(), request).await,
            })
        }
    });
    let stream = TokioIo::new(stream);
    match protocol {
        Protocol::Http => {
            let mut builder = http1::Builder::new();
            builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(READ_AHEAD);
            finish(builder.serve_connection(stream, service), &closing).await;
        }
        Protocol::Grpc => {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            builder.timer(TokioTimer::new()).keep_alive_interval(PATIENCE).keep_alive_timeout(PATIENCE);
            // Clients with short deadlines reset many streams, which would otherwise end the connection.
            builder.max_concurrent_streams(1024).max_pending_accept_reset_streams(1024);
            finish(builder.serve_connection(stream, service), &closing).await;
        }
    }
}

/// Waits until hyper's own timers can take over, which for HTTP/2 is after its preface.
async fn greeting(protocol: Protocol, stream: &TcpStream) {
    let mut preface = [0; 24];
    while stream
        .peek(&mut preface)
        .await
        .is_ok_and(|length| (1..24).contains(&length) && matches!(protocol, Protocol::Grpc))
    {
        sleep(Duration::from_millis(50)).await;
    }
}

/// An error here is the peer's, and hyper has told it what can be told.
async fn finish(connection: impl GracefulConnection, closing: &watch::Receiver<bool>) {
    let mut connection = pin!(connection);
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = closed(closing.clone()) => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}
