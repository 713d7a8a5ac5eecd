//! Answers `GET /metrics`. The server runs as root and has no login, so it limits the size of a
//! request, the time for it, and the number of clients.

use std::collections::VecDeque;
use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::Page;
use crate::FailureLog;
use crate::task::blocking;

const MOST_CLIENTS: usize = 32;
const MOST_REQUEST_BYTES: usize = 16 << 10;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// For the request and the answer together.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const BIND_RETRY: Duration = Duration::from_secs(1);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// The lock lets only one page be encoded at a time, however many clients come and go.
type SharedRegistry = Arc<Mutex<Registry>>;

/// Serves the page that `write` fills, on whichever address was last published in `addresses`.
/// `write` must not wait for I/O without a deadline, nor for a lock that is held across I/O.
pub async fn serve(
    mut addresses: watch::Receiver<Option<SocketAddr>>,
    write: impl Fn(&mut Page) -> fmt::Result + Send + Sync + 'static,
) {
    let registry = Arc::new(Mutex::new(super::registry(write)));
    loop {
        let address = *addresses.borrow_and_update();
        let listen = async {
            if let Some(address) = address {
                accept_all(bind(address).await, &registry).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            () = listen => {}
            Ok(()) = addresses.changed() => {}
        }
    }
}

/// Waits for as long as the port is taken.
async fn bind(address: SocketAddr) -> TcpListener {
    let mut failures = FailureLog::new("listening for Prometheus");
    loop {
        let advice = "free the port, or name another under [metrics]";
        let advise = |error: io::Error| format!("{address}: {error}; {advice}");
        let bound = TcpListener::bind(address).await.map_err(advise);
        // Writing to the log can block.
        let listener;
        (listener, failures) = blocking(move || (failures.check(bound), failures)).await;
        match listener {
            Some(listener) => return listener,
            None => sleep(BIND_RETRY).await,
        }
    }
}

async fn accept_all(listener: TcpListener, registry: &SharedRegistry) {
    let mut clients = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((client, _)) = listener.accept().await else {
            sleep(ACCEPT_RETRY).await;
            continue;
        };
        clients.retain(|it| !it.is_finished());
        // The oldest client gives way, so that idle connections keep nobody out.
        if clients.len() >= MOST_CLIENTS
            && let Some(oldest) = clients.pop_front()
        {
            oldest.abort();
        }
        clients.push_back(tokio::spawn(serve_client(client, Arc::clone(registry))));
        // Lets the new client be served before a burst of further ones can push it out.
        tokio::task::yield_now().await;
    }
}

async fn serve_client(client: TcpStream, registry: SharedRegistry) {
    let service = service_fn(|request| answer(request, Arc::clone(&registry)));
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(REQUEST_TIMEOUT)
        .max_buf_size(MOST_REQUEST_BYTES)
        .keep_alive(false)
        .half_close(true)
        .serve_connection(TokioIo::new(client), service);
    let _ = timeout(CONNECTION_TIMEOUT, connection).await;
}

async fn answer(
    request: Request<Incoming>,
    registry: SharedRegistry,
) -> Result<Response<String>, Box<dyn Error + Send + Sync>> {
    let (status, body) = if request.method() == Method::GET && request.uri().path() == "/metrics" {
        let registry = registry.lock_owned().await;
        // A large cluster's page takes long enough to delay a look-up on the runtime's thread.
        (StatusCode::OK, blocking(move || super::encode(&registry)).await?)
    } else {
        (StatusCode::NOT_FOUND, "sguard: only GET /metrics is here\n".into())
    };
    let response = Response::builder().status(status);
    Ok(response.header(CONTENT_TYPE, prometheus_text::CONTENT_TYPE).body(body)?)
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::TcpStream;

    use tokio::runtime::Handle;

    use super::*;
    use crate::task::{enter_test_runtime, on_runtime};

    fn start() -> SocketAddr {
        let _runtime = enter_test_runtime();
        let listener = Handle::current().block_on(bind(([127, 0, 0, 1], 0).into()));
        let address = listener.local_addr().unwrap();
        let registry = super::super::registry(|page| page.gauge("up", "Up.")?.flag(true));
        on_runtime(async { accept_all(listener, &Arc::new(Mutex::new(registry))).await });
        address
    }

    /// Empty if the server has reset the connection.
    fn ask(address: SocketAddr, request: &str) -> String {
        let mut client = TcpStream::connect(address).unwrap();
        let _ = client.write_all(format!("{request}\r\n\r\n").as_bytes());
        io::read_to_string(client).unwrap_or_default()
    }

    #[test]
    fn idle_connections_keep_no_scrape_out() {
        let address = start();
        let _idle =
            Vec::from_iter((0..2 * MOST_CLIENTS).map(|_| TcpStream::connect(address).unwrap()));
        assert!(ask(address, "GET /metrics HTTP/1.1").ends_with("\nup 1\n"));
    }

    #[test]
    fn only_get_metrics_is_answered() {
        let address = start();
        assert!(ask(address, "GET /metrics?a=b HTTP/1.1").starts_with("HTTP/1.1 200"));
        for request in ["GET /metricsx HTTP/1.1", "POST /metrics HTTP/1.1"] {
            assert!(ask(address, request).starts_with("HTTP/1.1 404"), "{request}");
        }
    }

    #[test]
    fn an_oversized_request_gets_no_page() {
        let address = start();
        let padded =
            |bytes| ask(address, &format!("GET /metrics HTTP/1.1\r\nA: {}", "a".repeat(bytes)));
        assert!(padded(MOST_REQUEST_BYTES / 2).ends_with("up 1\n"));
        assert!(!padded(2 * MOST_REQUEST_BYTES).contains("up 1"));
    }
}
