//! Pods, containers, jobs and units of real processes.
