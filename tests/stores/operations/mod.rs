//! The stores as people choose, check and mend them, and as their servers fail.

mod above;
mod addresses;
mod any;
mod check;
mod outages;
mod raise;
mod suite;
mod table;
