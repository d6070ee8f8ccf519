//! `serve`: Prometheus metrics.

mod actions;
mod http;
mod listener;
mod metrics;
mod recorder;
mod series;
mod stall_meter;
mod workloads;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use crossbeam_channel::{Receiver, Sender};
use kfd_events::{Fact, Item, Note, Session};

use crate::options::keep::KeepOptions;
use crate::options::{DriverOptions, EventOptions, StackOptions, values};
use crate::terminal::{announce, signals};
use actions::Actions;
use listener::Address;
use metrics::Metrics;

#[derive(Debug, Args)]
pub struct Options {
    /// Where to listen: IP:PORT, a port on loopback, or :PORT on every interface
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9863", value_parser = Address::parse)]
    listen: Address,
    /// Stop after this long, such as 500ms, 2s or 1h
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    duration: Option<Duration>,
    /// Exit with status 1 when a GPU appears, since only a new process can watch it
    #[arg(long)]
    exit_on_new_gpu: bool,
    #[command(flatten)]
    keep: KeepOptions,
    #[command(flatten)]
    events: EventOptions,
    #[command(flatten)]
    stacks: StackOptions,
    #[command(flatten)]
    driver: DriverOptions,
}

enum Request {
    /// It says where the page goes.
    Scrape(Sender<Vec<u8>>),
    Stop,
}

pub fn run(options: &Options) -> Result<u8> {
    let (_, stop) = signals::live_stop_requests()?;
    let listener = options.listen.listen().with_context(|| {
        format!("cannot listen on {}; choose another address with --listen", options.listen)
    })?;
    let suffix = format!("; metrics at http://{}/metrics", listener.local_addr()?);
    let (builder, simulator) = options.driver.builder(&options.events);
    let session =
        Session::builder(builder.start()?).stacks(options.stacks.are_wanted()).kernel_log();
    let mut session = options.keep.apply(session)?.only_watching().skip_report().start();
    let metrics = Metrics::new(session.header())?;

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

    // The simulator has no log and no counters to judge its GPUs by.
    let actions = match simulator {
        Some(_) => Actions::default(),
        None => Actions::start(&options.driver.sysfs, options.keep.folder().as_deref())?,
    };
    let playback = options.driver.play(simulator, None)?;
    let served = answer(options, &mut session, metrics, &actions, &requests);
    drop(playback);
    // This ends the recorder's last segment. There is no other recording that could have failed.
    let _ = session.finish(|_| {});
    served.and_then(|()| signals::live_status())
}

/// Counts events and answers scrapes until it is time to stop.
fn answer(
    options: &Options,
    session: &mut Session,
    mut metrics: Metrics,
    actions: &Actions,
    requests: &Receiver<Request>,
) -> Result<()> {
    let deadline = options.duration.map(|duration| Instant::now() + duration);
    let mut has_new_gpu = false;
    while deadline.is_none_or(|deadline| Instant::now() < deadline) {
        let mut take = |metrics: &mut Metrics, item: &Item| {
            has_new_gpu |= matches!(item, Item::Note(Note { fact: Fact::GpuAdded(_), .. }));
            metrics.push(item);
        };
        session.wait(requests, deadline);
        session.advance(|item| take(&mut metrics, item))?;
        match requests.try_recv() {
            Ok(Request::Scrape(reply)) => {
                let now = session.catch_up(|item| take(&mut metrics, item))?;
                let mut page = metrics.render(now);
                actions.append_metrics(&mut page)?;
                if let Some(health) = options.keep.health() {
                    recorder::append_metrics(health, &mut page)?;
                }
                let _ = reply.try_send(page);
            }
            Ok(Request::Stop) => break,
            Err(_) => {}
        }
        if metrics.wants_settling() {
            let now = session.catch_up(|item| take(&mut metrics, item))?;
            metrics.settle(now);
        }
        // Executing itself again would open /dev/kfd twice under one pid, which can crash the kernel.
        ensure!(
            !(has_new_gpu && options.exit_on_new_gpu),
            "a GPU has appeared, which only a new process can watch: start kfd-watch again"
        );
    }
    Ok(())
}
