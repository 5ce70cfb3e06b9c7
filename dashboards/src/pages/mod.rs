//! One module for each page.

pub(crate) mod audit;
pub(crate) mod compare;
pub(crate) mod connect;
pub(crate) mod conventions;
pub(crate) mod find;
pub(crate) mod login;
pub(crate) mod overview;
pub(crate) mod sql;
pub(crate) mod status;
pub(crate) mod thread;
pub(crate) mod threads;
pub(crate) mod trace;
pub(crate) mod traces;
mod turns;
