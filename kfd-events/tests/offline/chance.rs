//! How often a comparison is right, on random runs of 100 s whose truth is known.

use kfd_events::analysis::Effect::{self, Better, Same, Worse};
use kfd_events::analysis::{Comparison, Report};
use proptest::prelude::Rng;
use proptest::test_runner::{TestRng, TestRunner};

use crate::support::{SECOND, Tape, seeded, summary};

const PAIRS: usize = 600;

/// Times are in seconds.
#[derive(Debug, Clone, Copy)]
enum Job {
    Healthy,
    /// A stall in each step of a loop, whose length varies by half either way.
    Steady {
        step: f64,
        stall: f64,
    },
    /// Stalls and the gaps between them have exponential lengths with these means.
    Independent {
        gap: f64,
        stall: f64,
    },
    /// It is stopped for 40 % of each burst. Gaps have exponential lengths, and so have bursts if they vary.
    Bursty {
        gap: f64,
        burst: f64,
        varies: bool,
    },
}

fn uniform(random: &mut TestRng) -> f64 {
    (f64::from(random.next_u32()) + 1.0) / 2f64.powi(32)
}

impl Job {
    /// The time until the next episode, and the start within it and the length of each of its stalls.
    fn episode(self, random: &mut TestRng) -> (f64, Vec<(f64, f64)>) {
        let [first, second] = [uniform(random), uniform(random)];
        match self {
            Self::Healthy => (100.0, Vec::new()),
            Self::Steady { step, stall } => (step - stall, vec![(0.0, stall * (0.5 + first))]),
            Self::Independent { gap, stall } => {
                (-gap * first.ln(), vec![(0.0, -stall * second.ln())])
            }
            Self::Bursty { gap, burst, varies } => {
                let stalls =
                    (if varies { -burst * second.ln() } else { burst } * 4.0).ceil() as u32;
                (
                    -gap * first.ln(),
                    (0..stalls).map(|place| (f64::from(place) / 4.0, 0.1)).collect(),
                )
            }
        }
    }

    fn record(self, random: &mut TestRng) -> String {
        let tape = Tape::new().edit("processes=all", "processes=command");
        let (mut tape, mut time) = (tape.line("process_name at=0 pid=42 name=job"), 0.0);
        let nanos = |seconds: f64| (seconds * SECOND as f64) as u64 + 2;
        while time < 100.0 {
            let (gap, stalls) = self.episode(random);
            let begun = time + gap + 1e-6;
            time = begun + stalls.last().map_or(0.0, |(start, length)| start + length);
            for (start, length) in
                stalls.into_iter().filter(|(start, length)| begun + start + length < 100.0)
            {
                tape = tape.stall(nanos(begun + start), nanos(length), 4);
            }
        }
        tape.text()
    }
}

/// The percentage of pairs whose verdict is one of `wanted`. Each run is executed `repeats` times.
fn rate(jobs: [Job; 2], repeats: usize, wanted: &[Effect]) -> f64 {
    let random = &mut TestRunner::new(seeded(1)).new_rng();
    let mut pair =
        || jobs.map(|job| Report::new((0..repeats).map(|_| summary(&job.record(random)))));
    let verdicts =
        (0..PAIRS).map(|_| pair()).map(|[before, after]| Comparison::new(&before, &after).verdict);
    let count = verdicts.filter(|verdict| wanted.contains(verdict)).count();
    println!("{jobs:?} x{repeats}: {wanted:?} in {count} of {PAIRS}");
    100.0 * count as f64 / PAIRS as f64
}

const STEADY: Job = Job::Steady { step: 0.5, stall: 0.1 };

#[test]
fn equal_runs_are_called_different_five_times_in_a_hundred_at_most() {
    let independent = [0.3, 2.0, 10.0].map(|gap| Job::Independent { gap, stall: 0.3 });
    let shapes = [(3.0, 1.0), (15.0, 2.0), (50.0, 2.0), (10.0, 10.0), (40.0, 10.0), (60.0, 15.0)];
    let bursty = shapes
        .into_iter()
        .flat_map(|(gap, burst)| [false, true].map(|varies| Job::Bursty { gap, burst, varies }));
    for job in independent {
        assert!(rate([job; 2], 1, &[Better, Worse]) <= 3.0);
    }
    for job in bursty.chain([STEADY]) {
        assert!(rate([job; 2], 1, &[Better, Worse]) <= 5.0);
    }
}

#[test]
fn repeats_keep_that_rate_even_where_one_burst_can_fill_a_run() {
    for (gap, burst) in [(15.0, 2.0), (60.0, 50.0)] {
        assert!(rate([Job::Bursty { gap, burst, varies: true }; 2], 3, &[Better, Worse]) <= 5.0);
    }
}

#[test]
fn a_plain_cure_is_better_and_a_steady_rate_is_the_same() {
    let independent = Job::Independent { gap: 1.0, stall: 0.3 };
    for jobs in [
        [STEADY, Job::Healthy],
        [STEADY, Job::Steady { step: 0.5, stall: 0.05 }],
        [independent, Job::Healthy],
        [independent, Job::Independent { gap: 10.0, stall: 0.3 }],
        [Job::Bursty { gap: 5.0, burst: 2.0, varies: false }, Job::Healthy],
    ] {
        assert!(rate(jobs, 1, &[Better]) >= 95.0);
    }
    assert!(rate([STEADY; 2], 1, &[Same]) >= 95.0);
}
