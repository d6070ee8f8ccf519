//! `serve`, on the simulator. The rig's tests check exact values.

use std::io::Write;
use std::net::TcpStream;

use nix::sys::signal::Signal;

use crate::common::*;

fn serve(options: &str) -> Running {
    tool(&format!("serve --listen 0 {options}")).watching()
}

#[test]
fn series_start_at_zero_and_those_that_cannot_be_seen_are_left_out() {
    let server = serve("--simulate=healthy --events queues,health");
    assert!(server.address().starts_with("127.0.0.1:"));
    let metrics = server.scrape();
    for series in [
        "kfd_stall_seconds_total{trigger=\"svm\"}",
        "kfd_resets_total{pci=\"0000:25:00.0\"}",
        "kfd_losses_total",
        "kfd_stalled_processes",
    ] {
        assert_eq!(metrics.sum(series), Some(0.0), "{series}");
    }
    assert_eq!(
        [metrics.sum("kfd_migrated_bytes_total"), metrics.sum("kfd_throttles_total")],
        [None, None]
    );
    assert_eq!(metrics.sum("kfd_gpu_info"), Some(2.0));
    server.stop(Signal::SIGTERM).expect(0);
}

#[test]
fn stall_time_only_rises_and_matches_the_finished_stalls_between_them() {
    let (server, mut last) = (serve("--simulate=eviction-storm"), 0.0);
    eventually(|| {
        let metrics = server.scrape();
        let [total, finished, count, stopped] = [
            "kfd_stall_seconds_total",
            "kfd_stall_duration_seconds_sum",
            "kfd_stall_duration_seconds_count",
            "kfd_stalled_processes",
        ]
        .map(|series| metrics.sum(series).unwrap());
        assert!(total >= last);
        last = total;
        count >= 4.0 && stopped == 0.0 && (total - finished).abs() < 0.002
    });
}

#[test]
fn idle_slow_and_oversized_requests_block_no_scrape() {
    let server = serve("--simulate=healthy");
    let mut idle: Vec<TcpStream> =
        (0..300).map(|_| TcpStream::connect(server.address()).unwrap()).collect();
    idle.last_mut().unwrap().write_all(b"GET /metr").unwrap();
    let huge = format!("GET /metrics HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(100_000));
    for (request, status) in [
        (&*huge, "431"),
        ("\0\0\0\r\n", "400"),
        ("GET /x HTTP/1.0\r\n\r\n", "404"),
        ("PUT /metrics HTTP/1.1\r\n\r\n", "405"),
    ] {
        assert!(
            server.request(request.as_bytes()).starts_with(&format!("HTTP/1.1 {status}")),
            "{status}"
        );
    }
    assert_eq!(server.scrape().sum("kfd_gpu_up"), Some(2.0));
    tool(&format!("serve --simulate --listen {}", server.address()))
        .finish()
        .expect(1)
        .says("--listen");
}
