//! What every public store type holds: a name, settings, and a list of servers.

use std::fmt;
use std::sync::Arc;

use super::error::{Error, ErrorKind};
use super::failover::ServerList;
use super::failure::Failure;
use super::hybrid::Kind;
use super::remote::net::Address;
use super::remote::url::Options;
use super::server::Server;
use super::settings::{ConnectionSettings, Settings};

#[derive(Clone)]
pub(crate) struct Store {
    /// The store's name in messages.
    pub(super) label: &'static str,
    /// Set if the store has only one kind of counter.
    only_kind: Option<Kind>,
    /// If the URL asks for plain text at every server, what to write for TLS instead.
    tls_form: Option<&'static str>,
    pub(super) settings: Arc<Settings>,
    pub(super) servers: Arc<ServerList>,
    /// Replaces the listed server. A user's driver has an instance for each counter.
    pub(super) selected: Option<Arc<dyn Server>>,
}

impl Store {
    /// Creates a store with a server for each IP address of each host.
    ///
    /// `options` returns the store's own settings in a host's URL.
    ///
    /// `open` must not connect. It receives the host's settings from the URL, and state that all the
    /// servers share.
    pub(crate) fn remote<C, Shared, S>(
        label: &'static str,
        hosts: Vec<(Address, C)>,
        options: impl Fn(&C) -> Options,
        open: impl Fn(Address, &C, &Arc<Shared>) -> S + Send + Sync + 'static,
    ) -> Result<Self, Error>
    where
        C: Send + Sync + 'static,
        Shared: Default + Send + Sync + 'static,
        S: Server,
    {
        if hosts.is_empty() {
            return Err(Failure::config("no server was given").at(label));
        }
        let options: Vec<Options> = hosts.iter().map(|(_, config)| options(config)).collect();
        let mut store = Self::new(label, ServerList::remote(hosts, open));
        store.settings_mut().hybrid = options[0].hybrid;
        store.settings_mut().assume_safe = options.iter().any(|it| it.assume_safe);
        store.tls_form = options.iter().map(|it| it.tls_form).reduce(Option::and).flatten();
        Ok(store)
    }

    /// Creates a store whose only server has no address.
    pub(crate) fn local(label: &'static str, server: impl Server) -> Self {
        Self::new(label, ServerList::local(Arc::new(server)))
    }

    fn new(label: &'static str, servers: ServerList) -> Self {
        let (settings, servers) = (Arc::default(), Arc::new(servers));
        Self { label, only_kind: None, tls_form: None, settings, servers, selected: None }
    }

    pub(crate) fn only(self, kind: Kind) -> Self {
        Self { only_kind: Some(kind), ..self }
    }

    /// Switches to the counter called `name`, and keeps the settings and connections.
    pub(crate) fn select(mut self, name: &str) -> Result<Self, Error> {
        self.selected = self.in_store(self.server().select(name))?;
        if *self.settings.name != *name {
            self.settings_mut().change_counter().name = name.into();
        }
        Ok(self)
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Use [`reconnect_with`](Self::reconnect_with) to change `connections`.
    pub(crate) fn settings_mut(&mut self) -> &mut Settings {
        Arc::make_mut(&mut self.settings)
    }

    /// Stops sharing connections with clones, and returns the settings of the new connections.
    pub(crate) fn reconnect_with(&mut self) -> &mut ConnectionSettings {
        self.servers = Arc::new(self.servers.disconnected());
        &mut self.settings_mut().connections
    }

    pub(super) fn set_hybrid(&mut self, hybrid: bool) -> Result<(), Error> {
        if hybrid && self.only_kind == Some(Kind::Plain) {
            let what = "its counter cannot be hybrid; use it as a plain counter";
            return self.in_store(Err(Failure::counter(ErrorKind::Unsupported, what)));
        }
        self.settings_mut().hybrid = Some(hybrid);
        Ok(())
    }

    /// Refuses a type that is too narrow for hybrid values. This runs before the counter jumps,
    /// because the jump cannot be undone.
    pub(super) fn admit_value_type(&self) -> Result<(), Error> {
        let is_hybrid = self.settings.hybrid == Some(true) || self.only_kind == Some(Kind::Hybrid);
        let Some(name) = self.settings.narrow_type.filter(|_| is_hybrid) else { return Ok(()) };
        let what = format!("{name} is too narrow for hybrid values, which have 18 digits");
        self.in_store(Err(Failure::config(what)))
    }

    /// Refuses to send in plain text what the user meant to encrypt.
    pub(super) fn admit_tls(&self) -> Result<(), Error> {
        let form = self.tls_form.filter(|_| self.settings.connections.requires_tls);
        let Some(form) = form else { return Ok(()) };
        let what = format!("`tls` is set, but the URL does not use TLS; write {form}");
        self.in_store(Err(Failure::config(what)))
    }

    /// Adds the store's name to a failure.
    pub(crate) fn in_store<R>(&self, result: Result<R, Failure>) -> Result<R, Error> {
        result.map_err(|failure| failure.at(self.label))
    }

    pub(super) fn debug(&self, f: &mut fmt::DebugStruct<'_, '_>) {
        let Settings { name, table, hybrid, assume_safe, timeout, retry_for, .. } = &*self.settings;
        if !name.is_empty() {
            f.field("name", name);
        }
        if let Some(table) = table {
            f.field("table", &format_args!("{table}"));
        }
        self.server().debug(f);
        // Only a server's address is certain to contain no secret.
        let servers: Vec<_> = self.servers.listed().map(Address::to_string).collect();
        if !servers.is_empty() {
            f.field("servers", &servers);
        }
        f.field("hybrid", hybrid).field("assume_safe", assume_safe);
        f.field("timeout", timeout).field("retry_for", retry_for);
    }

    pub(super) fn server(&self) -> Arc<dyn Server> {
        self.selected.clone().unwrap_or_else(|| self.servers.preferred().server.clone())
    }
}
