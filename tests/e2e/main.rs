//! End-to-end tests. Each starts the real binary on ports of its own and reads as: send, ask, compare.

mod access;
mod access_log;
mod analysis;
mod audit;
mod backup;
mod command_line;
mod corpus;
mod demo;
mod doctor;
mod durability;
mod faults;
mod files;
mod forget;
mod forwarding;
mod limits;
mod mcp;
mod monitoring;
mod receivers;
mod redaction;
mod retention;
mod round_trip;
mod sdk;
mod sql;
mod summaries;
mod support;
mod traces;
