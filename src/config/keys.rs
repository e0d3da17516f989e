//! Which keys each table takes, and what to say about any other.

/// One kind of table.
pub(super) struct Section {
    /// The dotted path from the top of the file.
    pub(super) path: &'static str,
    /// Where its keys go, as said to the user.
    pub(super) place: &'static str,
    groups: &'static [&'static [&'static str]],
}

const LIMITS: &[&str] = &[
    "rate",
    "burst",
    "strategy",
    "bandwidth",
    "max_in_flight",
    "max_bytes_in_flight",
    "max_connections",
    "max_queue",
    "max_queue_bytes",
];
const TREATMENT: &[&str] = &["weight", "on_limit", "max_wait"];

pub(super) const TOP: Section = Section {
    path: "",
    place: "at the top of the file, above the first [heading]",
    groups: &[
        &["listen", "advertise_address", "advertise_port", "threads", "identify_by"],
        &["cassandra", "admin", "log", "timeouts", "adaptive", "global", "defaults", "tenants"],
    ],
};
pub(super) const CASSANDRA: Section = Section {
    path: "cassandra",
    place: "under [cassandra]",
    groups: &[&["nodes", "topology", "discover", "local_datacenter", "local_range"]],
};
pub(super) const ADMIN: Section = Section { path: "admin", place: "under [admin]", groups: &[&["listen"]] };
pub(super) const LOG: Section =
    Section { path: "log", place: "under [log]", groups: &[&["level", "format"]] };
pub(super) const TIMEOUTS: Section = Section {
    path: "timeouts",
    place: "under [timeouts]",
    groups: &[&["connect", "handshake", "message", "answer"]],
};
pub(super) const ADAPTIVE: Section = Section {
    path: "adaptive",
    place: "under [adaptive]",
    groups: &[&["enabled", "min_in_flight", "allowed_delay"]],
};
pub(super) const GLOBAL: Section = Section {
    path: "global",
    place: "under [global]",
    groups: &[LIMITS, &["max_memory", "max_tenants", "max_request_size"]],
};
pub(super) const DEFAULTS: Section =
    Section { path: "defaults", place: "under [defaults]", groups: &[LIMITS, TREATMENT] };
pub(super) const TENANTS: Section =
    Section { path: "tenants", place: "under [[tenants]]", groups: &[&["name", "match"], LIMITS, TREATMENT] };
pub(super) const MATCH: Section = Section {
    path: "tenants.match",
    place: "in a tenant's match = { ... }",
    groups: &[&["user", "application", "address"]],
};

pub(super) const SECTIONS: [&Section; 10] =
    [&TOP, &CASSANDRA, &ADMIN, &LOG, &TIMEOUTS, &ADAPTIVE, &GLOBAL, &DEFAULTS, &TENANTS, &MATCH];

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
        if let Some(places) = places_of(key) {
            return format!("this key does not go here; did you mean to put it {places}?");
        }
        if let Some(near) = closest(key, self.keys()) {
            return format!("unknown key; did you mean `{near}`?");
        }
        if let Some(near) = closest(key, SECTIONS.into_iter().flat_map(Self::keys))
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
