//! The subscription, the collector and the profiler, on the simulator.

mod buffers;
mod collecting;
mod delivery;
mod faults;
mod handmade;
mod loss;
mod regions;
mod session;
mod streaming;
mod support;
