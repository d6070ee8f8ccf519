//! Just enough HTTP for a scraper. Nothing here blocks on a client, and every one has a deadline.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// How long a client has, from connecting to reading the last byte.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// A client beyond this many pushes out the oldest, so idle ones cannot lock a scraper out.
const MAX_CLIENTS: usize = 128;
const ACCEPTS_A_ROUND: usize = 16;
const MAX_REQUEST: usize = 16 * 1024;

enum State {
    Reading(Vec<u8>),
    /// The response, and how much of it is sent.
    Writing(Vec<u8>, usize),
    /// Closing with bytes unread would reset the connection, and could cost the client its response.
    Lingering,
}

struct Client {
    stream: TcpStream,
    deadline: Instant,
    state: State,
}

/// Serves for ever. `scrape` makes the page.
pub fn serve(listener: &TcpListener, mut scrape: impl FnMut() -> Option<Vec<u8>>) {
    let mut clients: VecDeque<Client> = VecDeque::new();
    loop {
        wait(listener, &clients);
        for accepted in listener.incoming().take(ACCEPTS_A_ROUND) {
            match accepted.and_then(|stream| stream.set_nonblocking(true).map(|()| stream)) {
                Ok(stream) => clients.push_back(Client {
                    stream,
                    deadline: Instant::now() + PATIENCE,
                    state: State::Reading(Vec::new()),
                }),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                // Out of descriptors, most likely.
                Err(_) if clients.pop_front().is_some() => {}
                Err(_) => std::thread::sleep(Duration::from_millis(10)),
            }
        }
        // Requests that arrive together share one page.
        let mut page = None;
        let mut shared = || page.get_or_insert_with(&mut scrape).clone();
        clients.retain_mut(|client| match client.advance(&mut shared) {
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                Instant::now() < client.deadline
            }
            _ => false,
        });
        clients.drain(..clients.len().saturating_sub(MAX_CLIENTS));
    }
}

fn wait(listener: &TcpListener, clients: &VecDeque<Client>) {
    let interest = |client: &Client| {
        if matches!(client.state, State::Writing(..)) {
            PollFlags::POLLOUT
        } else {
            PollFlags::POLLIN
        }
    };
    let mut fds: Vec<PollFd> =
        clients.iter().map(|client| PollFd::new(client.stream.as_fd(), interest(client))).collect();
    fds.push(PollFd::new(listener.as_fd(), PollFlags::POLLIN));
    let left = clients.front().map(|oldest| {
        oldest.deadline.saturating_duration_since(Instant::now()) + Duration::from_millis(1)
    });
    let _ = poll(
        &mut fds,
        left.and_then(|left| PollTimeout::try_from(left).ok()).unwrap_or(PollTimeout::NONE),
    );
}

impl Client {
    /// Does what can be done without waiting. `Ok` means that the client is finished with.
    fn advance(&mut self, page: &mut dyn FnMut() -> Option<Vec<u8>>) -> io::Result<()> {
        let mut chunk = [0; 4096];
        loop {
            match &mut self.state {
                State::Reading(request) => {
                    let len @ 1.. = self.stream.read(&mut chunk)? else { return Ok(()) };
                    request.extend_from_slice(&chunk[..len]);
                    if let Some(response) = respond(request, page) {
                        self.state = State::Writing(response, 0);
                    }
                }
                State::Writing(response, sent) if *sent < response.len() => {
                    *sent += self.stream.write(&response[*sent..])?
                }
                State::Writing(..) => {
                    self.stream.shutdown(Shutdown::Write)?;
                    self.state = State::Lingering;
                }
                // One read a round, so that an endless body holds up nobody.
                State::Lingering if self.stream.read(&mut chunk)? > 0 => {
                    return Err(ErrorKind::WouldBlock.into());
                }
                State::Lingering => return Ok(()),
            }
        }
    }
}

/// `None` while the request is incomplete.
fn respond(bytes: &[u8], page: &mut dyn FnMut() -> Option<Vec<u8>>) -> Option<Vec<u8>> {
    const PLAIN: &str = "text/plain; charset=utf-8";
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut request = httparse::Request::new(&mut headers);
    let parsed = request.parse(bytes);
    let path = request.path.and_then(|path| path.split('?').next());
    let refuse = |status: &'static str| {
        (status, PLAIN, format!("{status}; metrics are at GET /metrics\n").into_bytes())
    };
    let (status, content_type, body) = match (parsed, request.method, path) {
        (Ok(httparse::Status::Partial), ..) if bytes.len() <= MAX_REQUEST => return None,
        (Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders), ..) => {
            refuse("431 Request Header Fields Too Large")
        }
        (Err(_), ..) => refuse("400 Bad Request"),
        (_, Some("GET" | "HEAD"), Some("/metrics")) => match page() {
            Some(page) => ("200 OK", "text/plain; version=0.0.4; charset=utf-8", page),
            None => refuse("503 Service Unavailable"),
        },
        (_, Some("GET" | "HEAD"), _) => refuse("404 Not Found"),
        _ => refuse("405 Method Not Allowed"),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n",
        body.len()
    );
    Some([head.as_bytes(), if request.method == Some("HEAD") { &[] } else { &body }].concat())
}
