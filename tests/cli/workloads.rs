//! Pods, containers, jobs and units in reports and metrics.
