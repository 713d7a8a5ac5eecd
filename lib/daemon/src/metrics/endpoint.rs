//! Answers `GET /metrics`. It runs as root, so it reads a bounded request and acts on one line of it.

use std::io::{self, Read, Write};
use std::net::{self, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::socket::{Shutdown, shutdown};
use sguard_sys::thread::spawn;

use super::Page;
use crate::Alarm;

const MOST_CLIENTS: usize = 32;
const MOST_REQUEST_BYTES: usize = 16 << 10;
const PATIENCE: Duration = Duration::from_secs(5);

type Fill = Arc<dyn Fn(&mut Page) + Send + Sync>;

pub struct Endpoint {
    fill: Fill,
    open: Option<(SocketAddr, Arc<TcpListener>)>,
    alarm: Alarm,
}

impl Endpoint {
    pub fn new(fill: impl Fn(&mut Page) + Send + Sync + 'static) -> Self {
        Self { fill: Arc::new(fill), open: None, alarm: Alarm::new("listening for Prometheus") }
    }

    /// Call it again and again: it follows the policy, and waits for a port that is taken.
    pub fn listen_on(&mut self, address: Option<SocketAddr>) {
        if let Some((_, old)) = self.open.take_if(|(old, _)| Some(*old) != address) {
            let _ = shutdown(old.as_raw_fd(), Shutdown::Both);
        }
        if let Some(address) = address.filter(|_| self.open.is_none()) {
            let advice = "free the port, or name another under [metrics]";
            let opened = open(address, Arc::clone(&self.fill));
            let opened = opened.map_err(|error| format!("{address}: {error}; {advice}"));
            self.open = self.alarm.check(opened).map(|listener| (address, listener));
        }
    }
}

fn open(address: SocketAddr, fill: Fill) -> io::Result<Arc<TcpListener>> {
    let listener = Arc::new(TcpListener::bind(address)?);
    let (own, mut clients) = (Arc::clone(&listener), Vec::<Weak<TcpStream>>::new());
    let accept_all = move || {
        loop {
            match own.accept() {
                Ok((client, _)) => {
                    // The oldest gives way, so that idle connections keep nobody out.
                    clients.retain(|other| other.strong_count() > 0);
                    let oldest = (clients.len() >= MOST_CLIENTS).then(|| clients.remove(0));
                    if let Some(oldest) = oldest.and_then(|it| it.upgrade()) {
                        let _ = oldest.shutdown(net::Shutdown::Both);
                    }
                    let (fill, client) = (Arc::clone(&fill), Arc::new(client));
                    clients.push(Arc::downgrade(&client));
                    let _ = spawn("scrape", move || drop(answer(&client, &fill)));
                }
                // It has been shut down.
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
                Err(_) => thread::sleep(Duration::from_millis(100)),
            }
        }
    };
    spawn("metrics", accept_all).map(|()| listener)
}

fn answer(mut client: &TcpStream, fill: &Fill) -> io::Result<()> {
    let (started, mut request, mut length) = (Instant::now(), vec![0; MOST_REQUEST_BYTES], 0);
    while !request[..length].ends_with(b"\r\n\r\n") {
        // No time left is an error too.
        client.set_read_timeout(Some(PATIENCE.saturating_sub(started.elapsed())))?;
        match client.read(&mut request[length..])? {
            0 => return Ok(()),
            more => length += more,
        }
    }
    let (status, body) = match request.strip_prefix(b"GET /metrics") {
        Some([b' ' | b'?', ..]) => {
            let mut page = Page::default();
            fill(&mut page);
            ("200 OK", page.into_text())
        }
        _ => ("404 Not Found", "sguard: only GET /metrics is here\n".into()),
    };
    client.set_write_timeout(Some(PATIENCE))?;
    let kind = "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\nConnection: close";
    let answer =
        format!("HTTP/1.1 {status}\r\n{kind}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    client.write_all(answer.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_connections_keep_no_scrape_out() {
        let listener =
            open(([127, 0, 0, 1], 0).into(), Arc::new(|page| page.policy(true))).unwrap();
        let connect = |_| TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let mut clients = Vec::from_iter((0..=2 * MOST_CLIENTS).map(connect));
        let last = clients.last_mut().unwrap();
        last.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
        assert!(io::read_to_string(last).unwrap().ends_with("sguard_policy_valid 1\n"));
    }
}
