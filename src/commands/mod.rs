//! One file or folder for each command.

pub mod diff;
pub mod doctor;
pub mod health;
pub mod inspect;
pub mod list;
pub mod manual;
pub mod replay;
pub mod report;
pub mod run;
pub mod serve;
pub mod spans;
pub mod top;
pub mod trace;
pub mod watch;
