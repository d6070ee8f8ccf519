//! `serve`: Prometheus metrics.

mod http;
mod metrics;
mod series;
mod stall_meter;
mod workloads;

use std::net::{SocketAddr, TcpListener};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use crossbeam_channel::Sender;
use kfd_events::Session;

use crate::options::values;
use crate::options::{DriverOptions, EventOptions, StackOptions};
use crate::terminal::{announce, signals};
use metrics::Metrics;

#[derive(Debug, Args)]
pub struct Options {
    /// Where to listen: IP:PORT, a port on loopback, or :PORT on every interface
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9863", value_parser = address)]
    listen: SocketAddr,
    /// Stop after this long, such as 500ms, 2s or 1h
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    events: EventOptions,
    #[command(flatten)]
    stacks: StackOptions,
    #[command(flatten)]
    driver: DriverOptions,
}

/// Names are not looked up, which a static binary cannot do safely.
fn address(text: &str) -> Result<SocketAddr, String> {
    let whole = match text.rsplit_once(':').unwrap_or(("localhost", text)) {
        ("localhost", port) => format!("127.0.0.1:{port}"),
        ("", port) => format!("0.0.0.0:{port}"),
        _ => text.into(),
    };
    whole.parse().map_err(|_| "give an IP address and a port, such as 127.0.0.1:9863".into())
}

enum Request {
    /// It says where the page goes.
    Scrape(Sender<Vec<u8>>),
    Stop,
}

pub fn run(options: &Options) -> Result<u8> {
    let (_, stop) = signals::live_stop_requests()?;
    let listener = TcpListener::bind(options.listen).with_context(|| {
        format!("cannot listen on {}; choose another address with --listen", options.listen)
    })?;
    let suffix = format!("; metrics at http://{}/metrics", listener.local_addr()?);
    let (builder, simulator) = options.driver.builder(&options.events);
    let session =
        Session::builder(builder.start()?).stacks(options.stacks.are_wanted()).kernel_log();
    let mut session = session.only_watching().skip_report().start();
    let mut metrics = Metrics::new(session.header())?;

    let (sender, requests) = crossbeam_channel::bounded(4);
    let for_http = sender.clone();
    let scrape = move || {
        let (reply, page) = crossbeam_channel::bounded(1);
        for_http.try_send(Request::Scrape(reply)).ok()?;
        page.recv_timeout(http::PATIENCE).ok()
    };
    listener.set_nonblocking(true)?;
    thread::Builder::new().name("kfd-http".into()).spawn(move || http::serve(&listener, scrape))?;
    thread::Builder::new()
        .name("kfd-stop".into())
        .spawn(move || stop.recv().map(|()| sender.send(Request::Stop).is_ok()))?;
    announce::watching(&session.header().coverage, &suffix);

    let _playback = options.driver.play(simulator, None)?;
    let deadline = options.duration.map(|duration| Instant::now() + duration);
    while deadline.is_none_or(|deadline| Instant::now() < deadline) {
        session.wait(&requests, deadline);
        session.advance(|item| metrics.push(item))?;
        match requests.try_recv() {
            Ok(Request::Scrape(reply)) => {
                let now = session.catch_up(|item| metrics.push(item))?;
                let _ = reply.try_send(metrics.render(now));
            }
            Ok(Request::Stop) => break,
            Err(_) => {}
        }
    }
    signals::live_status()
}
