//! The part that runs as root.

use std::io::BufReader;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::{Arc, OnceLock};
use std::{env, process, thread};

use anyhow::{Context, Result};
use kfd_events::internal::{has_host_pids, is_privileged};
use kfd_events::{EventMask, Pid, Session, SessionBuilder};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::socket::{getsockopt, sockopt};

use super::{Answer, Request, WATCHER_FLAG, receive, send};
use crate::commands::run::descendants::Descendants;
use crate::commands::run::family::Family;
use crate::commands::run::watch::Watch;
use crate::options::{DriverOptions, EventOptions};
use crate::status;
use crate::terminal::say;

/// Runs the watcher, if that is what this process was started for.
pub fn enter() -> Option<u8> {
    let mut args = env::args_os().skip(1);
    args.next().filter(|flag| flag == WATCHER_FLAG)?;
    let outcome = serve(args.next()?.as_encoded_bytes());
    Some(
        outcome
            .inspect_err(|error| say::error(format_args!("{error:#}")))
            .map_or(status::FAILED, |()| status::DONE),
    )
}

fn serve(name: &[u8]) -> Result<()> {
    let socket = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)
        .context("cannot reach `kfd-watch run`")?;
    let peer =
        getsockopt(&socket, sockopt::PeerCredentials)?.pid().try_into().ok().and_then(Pid::new);
    // sudo holds the terminal for as long as its command runs, and the job needs that terminal.
    SigSet::from(Signal::SIGHUP).thread_block()?;
    nix::unistd::daemon(false, false).context("cannot go into the background")?;

    let mut incoming = BufReader::new(socket.try_clone()?);
    let request = receive(&mut incoming).context("`kfd-watch run` has gone")?;
    let prepared = prepare(&request, peer);
    let answer: Answer = prepared.as_ref().map(drop).map_err(|error| format!("{error:#}"));
    send(&socket, &answer)?;
    let (session, family, descendants) = prepared?;

    let (exit, (wake, endings)) = (Arc::new(OnceLock::new()), crossbeam_channel::bounded(1));
    let told = Arc::clone(&exit);
    thread::Builder::new().name("kfd-client".into()).spawn(move || {
        while let Some(exit) = receive(&mut incoming) {
            let _ = (told.set(exit), wake.try_send(()));
        }
        // The user cannot signal a process of root's, so it must never outlive its client.
        descendants.stop();
        process::exit(status::DONE.into());
    })?;
    let session = session.record(socket).start();
    let watch = Watch {
        session,
        alerts: None,
        on_recording_error: &mut |_| {},
        endings: Some(&endings),
        has_events: false,
    };
    watch.follow(family, || exit.get().copied(), None);
    Ok(())
}

fn prepare(
    request: &Request,
    client: Option<Pid>,
) -> Result<(SessionBuilder, Family, Descendants)> {
    let client = client.filter(|_| is_privileged() && has_host_pids());
    let client = client
        .context("in this container even root cannot see a job's events; leave out --sudo")?;
    let events = EventOptions {
        events: vec![EventMask::from_bits_retain(request.events)],
        gpu: request.gpus.iter().map(|gpu| gpu.parse()).collect::<Result<_, _>>()?,
    };
    let collector = DriverOptions::real().builder(&events).0.start()?;
    let descendants = Descendants::follow(client)?;
    let family = Family::privileged(descendants.clone(), client);
    let session = family.configure(Session::builder(collector).command([]));
    Ok((session.skip_report().stacks(request.wants_stacks).kernel_log(), family, descendants))
}
