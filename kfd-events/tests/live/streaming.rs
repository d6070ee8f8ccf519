//! The asynchronous stream.

use kfd_events::sim::Simulator;
use kfd_events::*;
use tokio::time::{Duration, timeout};
use tokio_stream::StreamExt;

use crate::support::*;

#[tokio::test]
async fn a_waiting_stream_is_woken_for_every_event_and_a_cancelled_wait_loses_none() {
    let simulator = Simulator::new();
    let mut items = on(&simulator).subscribe().unwrap().into_stream().unwrap();
    assert!(timeout(Duration::from_millis(5), items.next()).await.is_err());
    let source = simulator.clone();
    let producer = std::thread::spawn(move || storm(&source, 0..2000));
    let mut page = 0;
    while page < 2000 {
        if let Item::Event(event) = timeout(PATIENCE, items.next()).await.unwrap().unwrap().unwrap()
        {
            assert_eq!(event.detail, migrated(&simulator, page));
            page += 1;
        }
    }
    producer.join().unwrap();

    items.subscription().set_events(EventMask::QUEUES).unwrap();
    let mut notes = items.filter(|item| matches!(item, Ok(Item::Note(_))));
    assert_eq!(
        timeout(PATIENCE, notes.next()).await.unwrap().unwrap().unwrap().name(),
        "subscribed"
    );
}

#[test]
fn outside_a_runtime_there_is_an_error_and_no_panic() {
    let error = on(&Simulator::new()).subscribe().unwrap().into_stream().unwrap_err();
    assert!(error.problem().contains("tokio runtime"), "{error}");
}
