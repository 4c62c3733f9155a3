//! Accepts connections, which may speak HTTP/1.1 or HTTP/2, and ends them gracefully.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::front::Front;
use crate::{Access, Backend};

/// Further connections wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 10_000;
const STREAMS_PER_CONNECTION: u32 = 1_024;
const STREAM_WINDOW_BYTES: u32 = 2 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 8 << 20;
const FRAME_BYTES: u32 = 256 << 10;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection whose peer has vanished is closed after twice this, which frees its scans.
const PING_INTERVAL: Duration = Duration::from_secs(60);
/// How long requests in flight may take to finish at shutdown.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(100);

/// A server's certificate and key.
#[derive(Clone)]
pub struct Tls(TlsAcceptor);

impl Tls {
    /// From a certificate chain and a private key, both in PEM.
    pub fn from_pem(chain: &[u8], key: &[u8]) -> io::Result<Self> {
        let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>();
        let key =
            PrivateKeyDer::from_pem_slice(key).map_err(|_| io::Error::other("no private key"))?;
        #[allow(deprecated, reason = "the other provider takes minutes to build")]
        let provider = Arc::new(tokio_rustls::rustls::crypto::ring::default_provider());
        let mut config = (ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions())
        .map_err(io::Error::other)?
        .with_no_client_auth()
        .with_single_cert(chain.map_err(io::Error::other)?, key)
        .map_err(io::Error::other)?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Self(Arc::new(config).into()))
    }
}

/// Serves until `shutdown` ends, and then until the requests in flight have.
pub async fn serve(listener: TcpListener, backend: Backend, access: Access, shutdown: impl Future) {
    let tls = access.tls.clone();
    let front = Arc::new(Front::new(backend, access));
    let connections = GracefulShutdown::new();
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let accept = async {
        while let Ok(seat) = room.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((socket, _)) => {
                    let talk = greet(socket, tls.clone(), front.clone(), connections.watcher());
                    tokio::spawn(async move { drop((talk.await, seat)) });
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(ACCEPT_RETRY_PAUSE).await;
                }
            }
        }
    };
    tokio::select! {
        () = accept => {}
        _ = shutdown => {}
    }
    drop(listener);
    // Whatever is left then is a stalled reader or an idle connection that never spoke.
    let _ = timeout(DRAIN_TIMEOUT, connections.shutdown()).await;
}

/// A connection's errors are its peer's business.
async fn greet(
    socket: TcpStream,
    tls: Option<Tls>,
    front: Arc<Front>,
    watcher: Watcher,
) -> Option<()> {
    socket.set_nodelay(true).ok()?;
    match tls {
        Some(tls) => {
            talk(timeout(HANDSHAKE_TIMEOUT, tls.0.accept(socket)).await.ok()?.ok()?, front, watcher)
                .await
        }
        None => talk(socket, front, watcher).await,
    }
}

async fn talk(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    front: Arc<Front>,
    watcher: Watcher,
) -> Option<()> {
    let service = service_fn(move |request| {
        let front = front.clone();
        async move { Ok::<_, Infallible>(front.answer(request).await) }
    });
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new());
    (builder.http2().timer(TokioTimer::new()).auto_date_header(false))
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .max_pending_accept_reset_streams(STREAMS_PER_CONNECTION as usize)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_INTERVAL);
    watcher.watch(builder.serve_connection(TokioIo::new(stream), service)).await.ok()
}
