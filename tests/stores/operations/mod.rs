//! Choosing, checking and raising a store, and its behaviour when its server fails.

mod above;
mod addresses;
mod any;
mod check;
mod outages;
mod raise;
mod search_path;
mod servers;
mod suite;
mod table;
