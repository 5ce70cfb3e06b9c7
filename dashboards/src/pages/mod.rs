//! One module for each page.

pub(crate) mod alerts;
pub(crate) mod audit;
pub(crate) mod calls;
pub(crate) mod compare;
pub(crate) mod connect;
pub(crate) mod conventions;
pub(crate) mod cost;
pub(crate) mod feedback;
pub(crate) mod find;
pub(crate) mod login;
pub(crate) mod overview;
pub(crate) mod problems;
pub(crate) mod records;
pub(crate) mod sql;
pub(crate) mod status;
pub(crate) mod thread;
pub(crate) mod threads;
pub(crate) mod trace;
pub(crate) mod traces;
mod turns;
pub(crate) mod versions;
