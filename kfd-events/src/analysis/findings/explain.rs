//! Turns the causes of a process that was held up into findings.

use super::rules::{RULES, Test};
use super::{Finding, Hit, Job, remedies};
use crate::analysis::blame::CauseBasis;
use crate::analysis::report::causes::CauseReport;
use crate::event::cause::Cause;
use crate::event::codes::EvictionTrigger;
use crate::event::text::Text;
use crate::event::words::{Count, Nanos};

/// A cause gets a finding if it took this part of the stall time, or more.
const SMALLEST_PART: u64 = 10;
/// The first finding's sentence names this many causes.
const NAMED: usize = 3;

impl Job<'_> {
    /// One finding for each cause that matters, the most costly first.
    pub(super) fn explanations(&self) -> Vec<Finding> {
        let mut findings: Vec<Finding> = Vec::new();
        // The stalls of a reset have rules of their own.
        if !self.is_held_up() || self.is_mostly(&[EvictionTrigger::Suspend]) {
            return findings;
        }
        for (place, part) in self.report.causes.iter().enumerate() {
            // The finding of a VM fault tells of its stall.
            if part.cause == Cause::VmFault {
                continue;
            }
            // A few stalls that could not be sampled are no news beside a cause that is known.
            let smallest = if part.blame.is_open_question() { 3 } else { SMALLEST_PART };
            if place > 0 && part.stopped_ns < self.report.stalls.stopped_ns / smallest {
                continue;
            }
            let fired = RULES.iter().find_map(|rule| match rule.test {
                Test::Cause(causes, test) if causes.contains(&part.cause) => {
                    // A rule may not pick its own story over a rival cause that fits.
                    let has_rival = part
                        .candidates
                        .iter()
                        .any(|other| !other.is_a_call() && !causes.contains(other));
                    Some((rule, test(self).filter(|hit| hit.cause.is_none() || !has_rival)?))
                }
                _ => None,
            });
            if let Some((rule, hit)) =
                fired.filter(|(rule, _)| findings.iter().all(|told| told.id != rule.id))
            {
                let hit = self.explain(part, hit, findings.is_empty());
                findings.push(self.run.finding(rule, hit, part.stopped_ns));
            }
        }
        findings
    }

    fn explain(&self, part: &CauseReport, hit: Hit, is_first: bool) -> Hit {
        let mut evidence = Vec::from_iter(self.main_trigger().filter(|_| is_first));
        evidence.extend(self.grounds(part));
        evidence.extend(hit.evidence);
        evidence.extend(self.report.candidates.iter().filter_map(|candidate| {
            let (pid, counted) = (candidate.pid?, Nanos(candidate.counted_ns?));
            Some(format!("the driver's counter says that pid {pid} was stopped {counted}"))
        }));
        let is_guess = match part.cause {
            Cause::Unknown => hit.cause.is_some(),
            _ => part.blame.is_guess(),
        };
        if is_guess {
            evidence.push(format!("this is inferred; {}", remedies::SETTLE));
        }
        let summary = self.sentence(part, hit.cause, is_first);
        Hit { summary, evidence, pid: self.report.pid, ..hit }
    }

    /// Puts the cost in front of the causes.
    fn sentence(&self, part: &CauseReport, words: Option<&str>, is_first: bool) -> String {
        let (stalls, title) = (&self.report.stalls, self.report.title());
        let reason = |told: &CauseReport| match words.filter(|_| told == part) {
            Some(words) if told.cause == Cause::Unknown || told.blame.is_guess() => {
                format!("most likely by {words}")
            }
            Some(words) => format!("{}, which points to {words}", told.reason()),
            None => told.reason().to_string(),
        };
        let with_time = |told: &CauseReport| format!("{} {}", Nanos(told.stopped_ns), reason(told));
        if !is_first {
            return format!("{title} was also stopped {}", with_time(part));
        }
        let at_least = if stalls.lower_bound { "at least " } else { "" };
        let (stopped, observed) = (Nanos(stalls.stopped_ns), Nanos(self.report.observed_ns));
        let cost = format!("{title} was stopped {at_least}{stopped} of {observed}");
        match &self.report.causes[..] {
            [only] if only.blame.is_open_question() && words.is_none() => cost,
            [only] => format!("{cost}, {}", reason(only)),
            all => format!(
                "{cost}: {}",
                Vec::from_iter(all.iter().take(NAMED).map(with_time)).join(", ")
            ),
        }
    }

    fn main_trigger(&self) -> Option<String> {
        let (trigger, nanos) =
            self.totals.waited_by_trigger.iter().max_by_key(|(_, nanos)| **nanos)?;
        let percent = *nanos as f64 * 100.0 / self.report.stalls.stopped_ns as f64;
        Some(format!("{percent:.0} % of that time began with: {}", trigger.as_ref()?.meaning()))
    }

    /// The stack that proves a cause, or the clues that speak for it or for its rivals.
    fn grounds(&self, part: &CauseReport) -> Vec<String> {
        if part.basis == CauseBasis::Stack {
            let frames: Vec<_> =
                part.frames.iter().map(|frame| Text::new(frame).to_string()).collect();
            let stalls = Count(part.stalls, "stall");
            return vec![match frames.is_empty() {
                true => format!("a probe in the kernel saw the start of {stalls}"),
                false => {
                    format!(
                        "the kernel's stack at the start of {stalls}, most often: {}",
                        frames.join(" < ")
                    )
                }
            }];
        }
        let record = self.run.digest.inference.of(self.totals.id);
        let causes = [part.cause].into_iter().chain(part.candidates.iter().copied());
        let mut grounds: Vec<_> = causes.filter_map(|cause| record?.describe(cause)).collect();
        let name = |cause: &Cause| match cause {
            Cause::Mprotect => "a call of its own, such as mprotect",
            _ => cause.meaning(),
        };
        match &Vec::from_iter(part.candidates.iter().map(name))[..] {
            [] => {}
            [only] => {
                grounds.insert(0, format!("the evidence is too weak, but it would fit {only}"))
            }
            several => {
                grounds.insert(0, format!("more than one cause fits: {}", several.join("; ")))
            }
        }
        grounds
    }
}
