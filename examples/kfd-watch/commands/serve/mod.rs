//! `serve`: Prometheus metrics.

mod http;
mod metrics;
mod series;
mod stall_meter;

use std::collections::VecDeque;
use std::net::{SocketAddr, TcpListener};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use crossbeam_channel::Sender;
use kfd_events::{BootTime, Collector, FlushId, Item, Note};

use crate::options::values;
use crate::options::{DriverOptions, EventOptions};
use crate::session::{self, Consumer, Pause, Session};
use crate::status;
use crate::terminal::signals;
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

/// Where a rendered page goes.
type Reply = Sender<Vec<u8>>;

enum Request {
    Scrape(Reply),
    Stop,
}

/// Stall time can be told only up to a moment before which every event is in. A flush gives one.
struct Exporter {
    metrics: Metrics,
    flushes: VecDeque<(FlushId, BootTime, Option<Reply>)>,
}

impl Exporter {
    fn flush(&mut self, collector: &Collector, reply: Option<Reply>) {
        let now = BootTime::now();
        self.flushes.extend(collector.flush().map(|id| (id, now, reply)));
    }
}

impl Consumer for Exporter {
    fn take(&mut self, item: &Item) {
        let Item::Flushed(flushed) = item else { return self.metrics.push(item) };
        while let Some((_, time, reply)) = self.flushes.pop_front_if(|(id, ..)| *id <= *flushed) {
            self.metrics.settle(time);
            if let Some(reply) = reply {
                let _ = reply.try_send(self.metrics.render());
            }
        }
    }

    fn tick(&mut self, collector: &Collector, _notes: &mut Vec<Note>) {
        if self.metrics.needs_settling() && self.flushes.is_empty() {
            self.flush(collector, None);
        }
    }
}

pub fn run(options: &Options) -> Result<u8> {
    let stop = signals::stop_requests(status::DONE)?;
    let listener = TcpListener::bind(options.listen).with_context(|| {
        format!("cannot listen on {}; choose another address with --listen", options.listen)
    })?;
    let suffix = format!("; metrics at http://{}/metrics", listener.local_addr()?);
    let (builder, simulator) = options.driver.builder(&options.events);
    let mut session = Session::new(builder.start()?);
    session.pipeline.observer.skip_evidence();

    let header = session::watcher_header(&session.collector);
    let mut exporter = Exporter { metrics: Metrics::new(&header)?, flushes: VecDeque::new() };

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
    session::announce(&header.coverage, &suffix);

    let playing = simulator.zip(options.driver.simulate);
    let _playback =
        playing.map(|(simulator, scenario)| simulator.play(scenario, None)).transpose()?;
    let deadline = options.duration.map(|duration| Instant::now() + duration);
    while let Pause::Message(Request::Scrape(reply)) =
        session.pump(&mut exporter, &requests, deadline)?
    {
        exporter.flush(&session.collector, Some(reply));
        // So that the eviction that an exit leaves open is not counted up to this scrape.
        session.tick(&mut exporter);
    }
    Ok(status::DONE)
}
