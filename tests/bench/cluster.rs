//! The monitor on a host that churns through pods, with the recorder on and off.

use std::path::Path;
use std::time::{Duration, Instant};

use crate::measure::{memory_mb, verdict};
use crate::processes::common::{Metrics, Run, Running, tool};

const EVENTS: f64 = 10e6;
/// The scenario puts ten processes in each pod.
const PROCESSES: f64 = 100_000.0;
/// Prometheus's usual interval. Scraping more often keeps both memory and each scrape smaller.
const SCRAPE_INTERVAL: Duration = Duration::from_secs(15);

struct Figures {
    /// The peak memory at each scrape, in MB.
    peaks: Vec<f64>,
    slowest_scrape: Duration,
    losses: f64,
}

fn total(metrics: &Metrics, series: &str) -> f64 {
    metrics.sum(series).unwrap_or(0.0)
}

fn scrape(server: &Running) -> (Metrics, Duration) {
    let began = Instant::now();
    (server.scrape(), began.elapsed())
}

fn churn(recorder: Option<&Path>) -> Figures {
    let mut command = tool("serve --listen 0 --simulate=churn");
    recorder.iter().for_each(|folder| _ = command.arg("--keep").arg(folder));
    let (server, began) = (command.watching(), Instant::now());
    let (mut peaks, mut scrapes) = (Vec::new(), Vec::new());
    let (metrics, events, processes) = loop {
        std::thread::sleep(SCRAPE_INTERVAL);
        let (metrics, took) = scrape(&server);
        scrapes.push(took);
        peaks.push(memory_mb(server.pid(), "VmHWM").unwrap());
        let events = total(&metrics, "kfd_events_total");
        let processes = total(&metrics, r#"kfd_events_total{kind="process_start",pci="0000:05"#);
        if events >= EVENTS && processes >= PROCESSES {
            break (metrics, events, processes);
        }
    };
    let losses = total(&metrics, "kfd_losses_total");
    let in_channel = total(&metrics, r#"kfd_losses_total{cause="channel"#);
    let [all, of_workloads, unknown] = [
        "kfd_migrated_bytes_total",
        "kfd_workload_migrated_bytes_total",
        r#"kfd_workload_migrated_bytes_total{container="",pod_uid="",slurm_job="",unit=""}"#,
    ]
    .map(|series| total(&metrics, series));
    assert_eq!(all, of_workloads, "the workloads' series must add up to the host's");
    println!(
        "recorder {}: {:.1} million events from {processes} processes in {:.0?}, {losses} losses \
         ({in_channel} in our channel)\n   \
         peak MB at each scrape {peaks:.1?}; scrapes {scrapes:.0?}\n   \
         {} series of workloads; {:.2} % of the bytes have no known workload",
        if recorder.is_some() { "on" } else { "off" },
        events / 1e6,
        began.elapsed(),
        metrics.0.lines().filter(|line| line.starts_with("kfd_workload_")).count(),
        100.0 * unknown / all,
    );
    Figures { peaks, slowest_scrape: scrapes.into_iter().max().unwrap(), losses }
}

pub fn churning_pods() {
    let folder = tempfile::tempdir().unwrap();
    let (off, on) = (churn(None), churn(Some(folder.path())));
    for (name, run) in [("off", &off), ("on", &on)] {
        let last = run.peaks.len() - 1;
        println!("with the recorder {name}:");
        verdict(
            "memory grows under 10 % in the second half",
            run.peaks[last] <= 1.1 * run.peaks[last / 2],
        );
        verdict("memory under 40 MB", run.peaks[last] < 40.0);
        verdict("every scrape under 50 ms", run.slowest_scrape < Duration::from_millis(50));
    }
    verdict("the recorder adds no loss", on.losses <= off.losses);
}
