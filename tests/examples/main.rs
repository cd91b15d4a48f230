//! The examples, against real servers on loopback that each test starts for itself.

mod support;

mod timelock_command;
mod timelock_oracle;
mod timelock_transport;
