//! The options that every kind of TLS listener has, under a prefix of its own.

use std::path::PathBuf;

use crate::settings::{Setting, Settings};
use crate::tls::{Demand, Options, Password, Revocation};
use crate::value::{Parsed, any_text, boolean, integer, word};

const TLS_1_2: &str = "tlsv1.2";
const TLS_1_3: &str = "tlsv1.3";

/// The number, the version, and the names that IANA and OpenSSL give it. The preferred come first.
const CIPHER_SUITES: [(u16, &str, &str); 9] = [
    (0x1302, TLS_1_3, "TLS_AES_256_GCM_SHA384"),
    (0x1301, TLS_1_3, "TLS_AES_128_GCM_SHA256"),
    (0x1303, TLS_1_3, "TLS_CHACHA20_POLY1305_SHA256"),
    (0xc02c, TLS_1_2, "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384 ECDHE-ECDSA-AES256-GCM-SHA384"),
    (0xc02b, TLS_1_2, "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256 ECDHE-ECDSA-AES128-GCM-SHA256"),
    (0xcca9, TLS_1_2, "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256 ECDHE-ECDSA-CHACHA20-POLY1305"),
    (0xc030, TLS_1_2, "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384 ECDHE-RSA-AES256-GCM-SHA384"),
    (0xc02f, TLS_1_2, "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256 ECDHE-RSA-AES128-GCM-SHA256"),
    (0xcca8, TLS_1_2, "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256 ECDHE-RSA-CHACHA20-POLY1305"),
];

/// The ending, the value that says what Leveret does anyway, and why no other has an effect.
const WITHOUT_EFFECT: [(&str, Option<&str>, &str); 10] = [
    ("client_renegotiation", Some("false"), "Leveret never renegotiates"),
    ("secure_renegotiate", Some("true"), "Leveret never renegotiates"),
    ("reuse_sessions", Some("false"), "Leveret never resumes a session"),
    ("honor_ecc_order", Some("false"), "the client chooses among X25519, P-256 and P-384"),
    ("dh", None, "keys are exchanged on elliptic curves only"),
    ("dhfile", None, "keys are exchanged on elliptic curves only"),
    ("psk_identity", None, "Leveret has no cipher suite with a pre-shared key"),
    ("log_alert", Some("true"), "every failed handshake is logged"),
    ("log_level", None, "every failed handshake is logged"),
    ("bypass_pem_cache", Some("true"), "files are read again whenever they change"),
];

pub(super) struct Group<'a, 'b> {
    settings: &'a mut Settings<'b>,
    prefix: &'static str,
    first: Option<Setting<()>>,
}

/// What the file says under a prefix. There are no options without a certificate.
pub(super) struct Written {
    prefix: &'static str,
    first: Option<Setting<()>>,
    options: Option<Options>,
}

impl Written {
    pub fn needed_by(self, settings: &mut Settings, asker: Option<Setting<()>>, why_not: &str) -> Option<Options> {
        match (&asker, &self.first) {
            (Some(asker), _) if self.options.is_none() => {
                settings.reject(asker, &format!("asks for TLS, which needs `{}.certfile`", self.prefix));
            }
            (None, Some(first)) => {
                settings.warn(first, &format!("and the rest of `{}.*` have no effect, because {why_not}", self.prefix));
                settings.note_overruled(&format!("{}.**", self.prefix), why_not);
            }
            _ => {}
        }
        asker.and(self.options)
    }

    pub fn needed_if_written(mut self, settings: &mut Settings) -> Option<Options> {
        let first = self.first.take();
        self.needed_by(settings, first, "")
    }
}

impl<'a, 'b> Group<'a, 'b> {
    pub fn new(settings: &'a mut Settings<'b>, prefix: &'static str) -> Self {
        Self { settings, prefix, first: None }
    }

    fn all<T>(&mut self, ending: &str, parse: impl Fn(&str) -> Parsed<T>) -> Vec<Setting<T>> {
        let found = self.settings.all(&format!("{}.{ending}", self.prefix), parse);
        self.first = self.first.take().into_iter().chain(found.first().map(Setting::place)).min_by_key(|it| it.line);
        found
    }

    pub fn value<T>(&mut self, ending: &str, parse: impl Fn(&str) -> Parsed<T>) -> Option<T> {
        self.all(ending, parse).pop().map(|setting| setting.value)
    }

    /// `serves_peers` if nodes are verified with these options, even where clients are not.
    pub fn options(mut self, serves_peers: bool) -> Written {
        for (ending, anyway, reason) in WITHOUT_EFFECT {
            let setting = self.all(ending, any_text).pop();
            if let Some(setting) = setting.filter(|it| !anyway.is_some_and(|word| it.value.eq_ignore_ascii_case(word)))
            {
                self.settings.overruled(&setting, reason);
            }
        }
        for (ending, instead) in [("cert", "certfile"), ("key.*", "keyfile")] {
            for setting in self.all(ending, any_text) {
                let problem = format!("is not supported; put it in a PEM file and set `{}.{instead}`", self.prefix);
                self.settings.reject(&setting, &problem);
            }
        }
        let (certificate_file, authority_file) = (self.value("certfile", file), self.value("cacertfile", file));
        let client_certificate = self.demand(authority_file.is_some());
        if client_certificate == Demand::NotAsked && !serves_peers {
            for setting in ["depth", "crl_check"].map(|ending| self.all(ending, any_text)).iter().flatten() {
                self.settings.overruled(setting, "`verify` is not `verify_peer`");
            }
        }
        let options = Options {
            prefix: self.prefix,
            certificate_file: certificate_file.clone().unwrap_or_default(),
            key_file: self.value("keyfile", file),
            password: self.value("password", password),
            client_certificate,
            authority_file,
            depth: self.value("depth", integer(0..=u8::MAX)).unwrap_or(10),
            revocation: self.revocation(),
            cipher_suites: self.cipher_suites(),
            honors_cipher_order: self.value("honor_cipher_order", boolean).unwrap_or(false),
        };
        Written { prefix: self.prefix, first: self.first, options: certificate_file.and(Some(options)) }
    }

    fn demand(&mut self, has_authority: bool) -> Demand {
        let verify = self.all("verify", word(&[("verify_peer", true), ("verify_none", false)])).pop();
        let (required, prefix) = (self.all("fail_if_no_peer_cert", boolean).pop(), self.prefix);
        let Some(verify) = verify.filter(|verify| verify.value) else {
            if let Some(required) = required.filter(|required| required.value) {
                self.settings.reject(&required, &format!("needs `{prefix}.verify = verify_peer`"));
            }
            return Demand::NotAsked;
        };
        if !has_authority {
            self.settings.reject(&verify, &format!("needs `{prefix}.cacertfile`, to verify clients of TLS with"));
        }
        if required.is_none_or(|required| required.value) { Demand::Required } else { Demand::Optional }
    }

    fn revocation(&mut self) -> Option<Revocation> {
        let checks = [
            ("true", Some((true, true))),
            ("peer", Some((false, true))),
            ("best_effort", Some((true, false))),
            ("false", None),
        ];
        let check = self.all("crl_check", word(&checks)).pop();
        let folders = self.all("crl_sources.*.path", file);
        self.all("crl_sources.*", |text| {
            word(&[("dir", ())])(text).map_err(|dir| format!("{dir}, since Leveret downloads no revocation lists"))
        });
        for timeout in self.all("crl_sources.*.timeout", any_text) {
            self.settings.overruled(&timeout, "Leveret downloads no revocation lists");
        }
        let Some((check, (checks_intermediates, needs_list))) = check.and_then(|it| Some((it.place(), it.value?)))
        else {
            folders.iter().for_each(|folder| self.settings.overruled(folder, "`crl_check` is off"));
            return None;
        };
        if folders.is_empty() {
            let problem = format!("needs a folder of revocation lists in `{}.crl_sources.1.path`", self.prefix);
            self.settings.reject(&check, &problem);
        }
        Some(Revocation { folders: folders.into_iter().map(|it| it.value).collect(), checks_intermediates, needs_list })
    }

    /// Leaving out what Leveret lacks only narrows what was allowed.
    fn cipher_suites(&mut self) -> Vec<u16> {
        let names = [TLS_1_3, TLS_1_2, "tlsv1.1", "tlsv1", "sslv3"].map(|name| (name, name));
        let versions = self.all("versions.*", word(&names));
        for old in versions.iter().filter(|it| ![TLS_1_3, TLS_1_2].contains(&it.value)) {
            self.settings.overruled(old, "Leveret speaks only TLS 1.2 and 1.3");
        }
        let ciphers = self.all("ciphers.*", |text| {
            Ok(CIPHER_SUITES.into_iter().find(|(.., names)| names.split(' ').any(|it| text.eq_ignore_ascii_case(it))))
        });
        for unknown in ciphers.iter().filter(|it| it.value.is_none()) {
            self.settings.overruled(unknown, "Leveret has only the suites of ECDHE with AES-GCM or ChaCha20");
        }
        let mut suites: Vec<_> = ciphers.iter().filter_map(|it| it.value).collect();
        suites.extend(CIPHER_SUITES.into_iter().filter(|_| ciphers.is_empty()));
        suites.retain(|(_, version, _)| versions.is_empty() || versions.iter().any(|it| it.value == *version));
        if let Some(first) =
            ciphers.first().map(Setting::place).or(versions.first().map(Setting::place)).filter(|_| suites.is_empty())
        {
            self.settings.reject(&first, "and its list leave no cipher suite of TLS 1.2 or 1.3 that Leveret has");
        }
        suites.into_iter().map(|(number, ..)| number).collect()
    }
}

fn file(text: &str) -> Parsed<PathBuf> {
    if text.is_empty() || text.starts_with('"') { Err("a path".to_owned()) } else { Ok(text.into()) }
}

fn password(text: &str) -> Parsed<Password> {
    if text.starts_with("encrypted:") {
        return Err("the password itself, or `$(VARIABLE)`: Leveret cannot decrypt `encrypted:` values".to_owned());
    }
    Ok(Password(text.to_owned()))
}
