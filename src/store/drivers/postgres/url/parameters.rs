//! The parameters that the store honours: libpq's, and other clients' spellings of them.

use crate::store::failure::Failure;
use crate::store::remote::url::{
    Parameters, Rule, holds_secret, is_mangled_path, starts_with_pair,
};

pub(super) fn rule(name: &str) -> Option<Rule> {
    use Rule::*;
    Some(match name {
        "hybrid" | "assume_safe" => Rule::FLAG,
        "host" | "hostaddr" | "port" | "user" | "password" | "dbname" | "options" => Text,
        "application_name" | "fallback_application_name" | "schema" | "search_path" => Text,
        "ApplicationName" => Alias("application_name"),
        "currentSchema" | "schema_search_path" | "options[search_path]" => Alias("search_path"),

        "ssl" | "sslrootcert" | "sslcert" | "sslkey" => Text,
        "sslmode" => OneOf(&["disable", "allow", "prefer", "require", "verify-ca", "verify-full"]),
        "sslnegotiation" => OneOf(&["postgres", "direct"]),
        "channel_binding" => OneOf(&["disable", "prefer", "require"]),
        "sslsni" | "requiressl" => OneOf(&["0", "1"]),
        "sslaccept" => OneOf(&["strict"]),
        "ssl-mode" => Alias("sslmode"),
        "ssl-root-cert" | "ssl-ca" => Alias("sslrootcert"),
        "ssl-cert" => Alias("sslcert"),
        "ssl-key" => Alias("sslkey"),
        "channelBinding" => Alias("channel_binding"),

        // The store already does what these values ask for.
        "gssencmode" => OneOf(&["disable", "prefer"]),
        "min_protocol_version" => OneOf(&["3.0"]),
        "replication" => OneOf(&["0", "false", "no", "off"]),
        "sslcertmode" => OneOf(&["allow"]),
        "ssl_min_protocol_version" => OneOf(&["TLSv1", "TLSv1.1", "TLSv1.2"]),
        "ssl_max_protocol_version" => OneOf(&["TLSv1.3"]),
        "target_session_attrs" => {
            OneOf(&["any", "read-write", "primary", "prefer-standby", "read-only"])
        }

        "service" => Unsupported("write the service's settings in the URL"),
        "passfile" => Unsupported("write the password in the URL, or use `password_with`"),
        "sslpassword" => Unsupported("decrypt the key"),
        "require_auth" | "requirepeer" | "sslcrl" | "sslcrldir" | "sslkeylogfile" => {
            Unsupported("remove it if you do not need it")
        }
        _ => return None,
    })
}

/// Refuses a value that contains a password, if errors would show that value.
pub(super) fn check_values(parameters: &Parameters) -> Result<(), Failure> {
    // A setting with a dot in its name belongs to an application, and the server does not repeat it.
    let is_custom = |word: &&str| word.split('=').next().is_some_and(|name| name.contains('.'));
    for (name, value) in &parameters.0 {
        if value.contains('\0') {
            return Err(Failure::bad_url(format_args!("`{name}` holds a NUL character")));
        }
        let runs_on = match &**name {
            "host" | "hostaddr" => is_mangled_path(value),
            "user" | "dbname" => holds_secret(value),
            "options" => value.split(' ').filter(|word| !is_custom(word)).any(holds_secret),
            "schema" | "search_path" | "ssl" => value.contains('=') || holds_secret(value),
            // A second ? would hide the parameters after it.
            "application_name" => value.split(['?', ';']).skip(1).any(starts_with_pair),
            _ => false,
        };
        if runs_on {
            return Err(Failure::bad_url(format_args!(
                "`{name}` runs on into another parameter; write \
                 postgres://USER:PASSWORD@HOST/DATABASE?NAME=VALUE&NAME=VALUE, or NAME=VALUE with \
                 spaces between, and '' for an empty value"
            )));
        }
    }
    Ok(())
}

/// Returns the schema of the table. Prisma's `schema` is an exact name. The other spellings are a
/// search path, in which the server folds a name to lower case unless it is in double quotes.
pub(super) fn schema(parameters: &Parameters) -> Result<Option<String>, Failure> {
    let [schema, path] = [parameters.only("schema")?, parameters.only("search_path")?]
        .map(|value| value.filter(|value| !value.is_empty()));
    let Some(path) = path.map(str::trim) else { return Ok(schema.map(str::to_owned)) };
    let quoted = path.strip_prefix('"').and_then(|path| path.strip_suffix('"'));
    let name = quoted.map_or_else(|| path.to_ascii_lowercase(), str::to_owned);
    if name.contains([',', '"']) || name == "$user" || schema.is_some_and(|it| it != name) {
        let why = "`schema`, `search_path` or `currentSchema` must name only the counter's schema";
        return Err(Failure::bad_url(why));
    }
    Ok(Some(name))
}
