//! Which keys each table takes, and what to say about any other.

use crate::policy::ByPriority;

/// One kind of table.
pub(super) struct Section {
    /// The dotted path from the top of the file.
    pub(super) path: &'static str,
    /// Where its keys go, as said to the user.
    pub(super) place: &'static str,
    groups: &'static [&'static [&'static str]],
}

/// The limits that a rule or a customer can have.
const PEN_LIMITS: &[&str] = &["rate", "burst", "strategy", "bandwidth", "max_in_flight", "max_queue"];
const MORE_LIMITS: &[&str] = &["max_bytes_in_flight", "max_connections", "max_queue_bytes"];
const QUOTA: &[&str] = &["fleet_rate", "on_failure"];
const TREATMENT: &[&str] = &[
    "mode",
    "preset",
    "weight",
    "priority",
    "on_limit",
    "max_wait",
    "pause_early",
    "ramp_up",
    "split_by",
    "each",
];
const PRIORITY_NAMES: &[&str] = &["critical", "normal", "background"];

pub(super) const TOP: Section = Section {
    path: "",
    place: "at the top of the file, above the first [heading]",
    groups: &[
        &["listen", "advertise_address", "advertise_port", "threads", "mode", "identify_by"],
        &["cassandra", "admin", "log", "timeouts", "adaptive", "breaker", "shedding"],
        &["proxy_protocol_from", "tls", "shutdown", "observe", "canary", "traces"],
        &["state_dir", "fleet", "etcd", "quota_server"],
        &["global", "priorities", "defaults", "tenants", "rules"],
    ],
};
pub(super) const CASSANDRA: Section = Section {
    path: "cassandra",
    place: "under [cassandra]",
    groups: &[
        &["nodes", "topology", "discover", "local_datacenter", "local_range", "tls"],
        &["redirect", "transparent"],
    ],
};
pub(super) const ADMIN: Section =
    Section { path: "admin", place: "under [admin]", groups: &[&["listen", "token_file", "tls"]] };
pub(super) const ADMIN_TLS: Section =
    Section { path: "admin.tls", place: "under [admin.tls]", groups: &[TLS_FILES] };
/// The keys of every table that says how the proxy dials with TLS.
const DIAL_TLS: &[&str] = &["ca_file", "truststore"];
/// The keys of every table about TLS.
const TLS_FILES: &[&str] = &[
    "cert_file",
    "key_file",
    "key_password_file",
    "key_password_env",
    "keystore",
    "keystore_alias",
    "keystore_password_file",
    "keystore_password_env",
    "truststore_password_file",
    "truststore_password_env",
];
const LOGIN: &[&str] = &["user", "password_file", "tls"];
pub(super) const FLEET: Section = Section {
    path: "fleet",
    place: "under [fleet]",
    groups: &[&["name", "store", "on_failure", "expected_proxies", "reserve_for", "max_spool_size"], LOGIN],
};
pub(super) const FLEET_TLS: Section =
    Section { path: "fleet.tls", place: "under [fleet.tls]", groups: &[DIAL_TLS, TLS_FILES] };
pub(super) const ETCD: Section =
    Section { path: "etcd", place: "under [etcd]", groups: &[&["endpoints", "prefix"], LOGIN] };
pub(super) const ETCD_TLS: Section =
    Section { path: "etcd.tls", place: "under [etcd.tls]", groups: &[DIAL_TLS, TLS_FILES] };
pub(super) const QUOTA_SERVER: Section =
    Section { path: "quota_server", place: "under [quota_server]", groups: &[&["listen"]] };
/// What a published policy may hold. It takes the place of these keys in each proxy's file.
pub(super) const PUBLISHED: &[&str] =
    &["mode", "identify_by", "observe", "canary", "defaults", "tenants", "rules"];
pub(super) const CASSANDRA_TLS: Section = Section {
    path: "cassandra.tls",
    place: "under [cassandra.tls]",
    groups: &[DIAL_TLS, TLS_FILES, &["server_name", "verify"]],
};
pub(super) const TLS: Section = Section {
    path: "tls",
    place: "under [tls]",
    groups: &[TLS_FILES, &["client_ca_file", "client_truststore", "optional"]],
};
pub(super) const SHUTDOWN: Section =
    Section { path: "shutdown", place: "under [shutdown]", groups: &[&["grace", "drain"]] };
pub(super) const OBSERVE: Section =
    Section { path: "observe", place: "under [observe]", groups: &[&["warn_every"]] };
pub(super) const CANARY: Section = Section {
    path: "canary",
    place: "under [canary]",
    groups: &[&["connections", "duration", "max_refused"]],
};
pub(super) const TRACES: Section =
    Section { path: "traces", place: "under [traces]", groups: &[&["endpoint", "sample"]] };
pub(super) const LOG: Section =
    Section { path: "log", place: "under [log]", groups: &[&["level", "format", "decisions"]] };
pub(super) const TIMEOUTS: Section = Section {
    path: "timeouts",
    place: "under [timeouts]",
    groups: &[&["connect", "handshake", "message", "answer"]],
};
pub(super) const ADAPTIVE: Section = Section {
    path: "adaptive",
    place: "under [adaptive]",
    groups: &[&["enabled", "min_in_flight", "allowed_delay", "target_p99"]],
};
pub(super) const GLOBAL: Section = Section {
    path: "global",
    place: "under [global]",
    groups: &[
        PEN_LIMITS,
        QUOTA,
        MORE_LIMITS,
        &["max_memory", "max_tenants", "max_request_size", "max_logins_in_flight"],
    ],
};
pub(super) const DEFAULTS: Section = Section {
    path: "defaults",
    place: "under [defaults]",
    groups: &[PEN_LIMITS, QUOTA, MORE_LIMITS, TREATMENT],
};
pub(super) const TENANTS: Section = Section {
    path: "tenants",
    place: "under [[tenants]]",
    groups: &[&["name", "match"], PEN_LIMITS, QUOTA, MORE_LIMITS, TREATMENT],
};
pub(super) const MATCH: Section = Section {
    path: "tenants.match",
    place: "in a tenant's match = { ... }",
    groups: &[&["user", "application", "address", "certificate"]],
};
pub(super) const EACH: Section =
    Section { path: "tenants.each", place: "in a tenant's each = { ... }", groups: &[PEN_LIMITS] };
pub(super) const RULES: Section = Section {
    path: "rules",
    place: "under [[rules]]",
    groups: &[&["name", "match", "mode", "per", "on_limit", "priority", "deny"], PEN_LIMITS, QUOTA],
};
pub(super) const RULE_MATCH: Section = Section {
    path: "rules.match",
    place: "in a rule's match = { ... }",
    groups: &[&["tenant", "keyspace", "table", "kind", "statement", "allow_filtering"]],
};
pub(super) const BREAKER: Section = Section {
    path: "breaker",
    place: "under [breaker]",
    groups: &[&["enabled", "min_failures", "failing_for", "open_for", "ramp_up"]],
};
pub(super) const SHEDDING: Section =
    Section { path: "shedding", place: "under [shedding]", groups: &[&["enabled"], PRIORITY_NAMES] };
pub(super) const PRIORITIES: Section =
    Section { path: "priorities", place: "under [priorities]", groups: &[PRIORITY_NAMES] };
pub(super) const PRIORITY: ByPriority<Section> = ByPriority([
    Section { path: "priorities.critical", place: "under [priorities.critical]", groups: &[&["max_queue"]] },
    Section { path: "priorities.normal", place: "under [priorities.normal]", groups: &[&["max_queue"]] },
    Section {
        path: "priorities.background",
        place: "under [priorities.background]",
        groups: &[&["max_queue"]],
    },
]);

/// Those that a misplaced key is looked for in.
pub(super) const SECTIONS: &[&Section] = &[
    &TOP,
    &CASSANDRA,
    &ADMIN,
    &LOG,
    &TIMEOUTS,
    &ADAPTIVE,
    &GLOBAL,
    &DEFAULTS,
    &TENANTS,
    &MATCH,
    &RULES,
    &RULE_MATCH,
    &BREAKER,
    &SHEDDING,
    &PRIORITIES,
    &CASSANDRA_TLS,
    &TLS,
    &SHUTDOWN,
    &OBSERVE,
    &CANARY,
    &TRACES,
    &FLEET,
    &ETCD,
    &QUOTA_SERVER,
];

/// The Jaro-Winkler similarity that a slip or two keeps, and that different words do not reach.
const SIMILAR: f64 = 0.88;

impl Section {
    pub(super) fn keys(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.groups.iter().copied().flatten().copied()
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.keys().any(|known| known == key)
    }

    pub(super) fn path_of(&self, key: &str) -> String {
        if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) }
    }

    /// The problem with a key that this table does not take, and the likeliest fix.
    pub(super) fn explain_unknown(&self, key: &str) -> String {
        if key.ends_with("_password") && self.has(&format!("{key}_env")) {
            return format!("no password goes in this file; say where it is, in {key}_file or {key}_env");
        }
        if key == "truststore" && self.has("client_truststore") {
            return "unknown key; did you mean `client_truststore`, which requires clients' certificates?"
                .into();
        }
        let near = closest(key, self.keys());
        // A missing plural is likelier than a key from elsewhere.
        if let Some(places) =
            places_of(key).filter(|_| near.and_then(|near| near.strip_suffix('s')) != Some(key))
        {
            return format!("this key does not go here; did you mean to put it {places}?");
        }
        if let Some(near) = near {
            return format!("unknown key; did you mean `{near}`?");
        }
        if let Some(near) =
            closest(key, SECTIONS.iter().copied().flat_map(Self::keys).filter(|known| known.len() > 3))
            && let Some(places) = places_of(near)
        {
            return format!("unknown key; did you mean `{near}`, {places}?");
        }
        format!("unknown key; remove it, or use one of: {}", self.keys().collect::<Vec<_>>().join(", "))
    }
}

fn places_of(key: &str) -> Option<String> {
    let places: Vec<_> =
        SECTIONS.iter().filter(|section| section.has(key)).map(|section| section.place).collect();
    (!places.is_empty()).then(|| places.join(" or "))
}

/// The known word that `typed` is likeliest to be a misspelling of.
pub(super) fn closest(typed: &str, known: impl Iterator<Item = &'static str>) -> Option<&'static str> {
    let typed = typed.to_lowercase();
    known
        .map(|word| (word, strsim::jaro_winkler(&typed, word)))
        .filter(|(word, score)| *score >= SIMILAR || strsim::damerau_levenshtein(&typed, word) <= 1)
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .map(|(word, _)| word)
}
