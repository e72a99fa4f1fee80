//! GSSAPI with Kerberos 5. Tickets stay in memory, so clients of different principals share nothing.

mod config;
mod files;
mod kdc;
mod messages;
mod session;
mod ticket;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use self::config::Config;
use self::session::Session;
use self::ticket::{Principal, Ticket};
use super::failure;
use crate::base::error::{Error, Result};
use crate::client::services::{Lease, Renewer, Services, read_file};
use crate::config::{Kerberos, SaslMechanism};

/// A ticket must still be good when the broker looks at it.
const MARGIN: Duration = Duration::from_secs(1);

pub(super) struct Gssapi {
    settings: Kerberos,
    /// The ticket that gets the others, and the settings that it was got with.
    granting: Renewer<Arc<(Config, Ticket)>>,
    /// By host. Each has its own turn, so that a broker's connections ask the KDC once.
    services: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Option<Ticket>>>>>,
}

impl Gssapi {
    pub fn new(settings: &Kerberos, services: &Services) -> Self {
        let own = settings.clone();
        let granting = Renewer::new(
            services,
            move |_, earlier: Option<Arc<(Config, Ticket)>>| {
                let settings = own.clone();
                async move {
                    let config = Config::load(settings.config.as_deref()).await?;
                    let ticket = match &settings.keytab {
                        Some(path) => from_keytab(&settings, path, &config).await?,
                        None => {
                            from_cache(&settings, &config, earlier.as_ref().map(|it| &it.1)).await?
                        }
                    };
                    Ok(Lease {
                        expires: Some(ticket.expires),
                        value: Arc::new((config, ticket)),
                    })
                }
            },
        );
        Self {
            settings: settings.clone(),
            granting,
            services: Mutex::default(),
        }
    }
}

impl SaslMechanism for Gssapi {
    type Exchange = Session;

    fn name(&self) -> &str {
        "GSSAPI"
    }

    async fn start(&self, host: &str) -> Result<(Session, Vec<u8>)> {
        let host = host.trim_end_matches('.').to_lowercase();
        let place = self
            .services
            .lock()
            .entry(host.clone())
            .or_default()
            .clone();
        let mut kept = place.lock().await;
        if let Some(ticket) = kept
            .as_ref()
            .filter(|it| it.expires > SystemTime::now() + MARGIN)
        {
            return Session::open(ticket);
        }
        let (config, granting) = &*self.granting.get(&host).await?;
        let ticket = kdc::service_ticket(config, granting, &self.settings.service, &host).await;
        // The realm's keys may have changed under the granting ticket.
        if ticket.as_ref().is_err_and(|error| !error.is_retriable()) {
            self.granting.forget();
        }
        Session::open(kept.insert(ticket?))
    }

    fn user(&self) -> Option<&str> {
        self.settings.principal.as_deref()
    }

    fn refused(&self) {
        self.services.lock().clear();
    }
}

/// The file is read each time, so that new keys need no restart.
async fn from_keytab(
    settings: &Kerberos,
    path: &std::path::Path,
    config: &Config,
) -> Result<Ticket> {
    let refuse =
        |problem: String| Error::config(format!("the keytab `{}` {problem}", path.display()));
    // MIT's tools take a type in front, and Java a URL.
    let typed = path.to_str().and_then(|it| it.split_once(':'));
    let typed = typed.filter(|(kind, _)| kind.eq_ignore_ascii_case("FILE"));
    let bytes = read_file(typed.map_or(path.into(), |(_, path)| path.into())).await;
    let bytes = bytes.map_err(|cause| refuse(format!("could not be read: {cause}")))?;
    let entries = files::keytab(&bytes).ok_or_else(|| {
        refuse("is damaged or is no keytab; if it is in base64, decode it".into())
    })?;
    let wanted = settings.principal.as_deref().filter(|name| *name != "*");
    let is_wanted =
        |found: &&Principal| wanted.is_none_or(|name| found.is(name, config.default_realm()));
    let mut principals = Vec::from_iter(entries.iter().map(|entry| &entry.principal));
    let Some(client) = principals.iter().copied().find(is_wanted) else {
        principals.dedup();
        let names = Vec::from_iter(principals.iter().take(10).map(ToString::to_string));
        return Err(refuse(format!(
            "has keys for [{}], and for no other principal",
            names.join(", ")
        )));
    };
    let mut keys = Vec::from_iter(entries.iter().filter(|entry| entry.principal == *client));
    keys.sort_by_key(|entry| std::cmp::Reverse((entry.version, entry.key.kind)));
    let keys = Vec::from_iter(
        keys.into_iter()
            .map(|entry| &entry.key)
            .filter(|key| key.is_usable()),
    );
    if keys.is_empty() {
        return Err(refuse(format!(
            "has no key for {client} of a type in use here; {}",
            ticket::KINDS_ADVICE
        )));
    }
    kdc::granting_ticket(config, client, &keys).await
}

/// Takes the newer of the cache's ticket and the one that was renewed here, and renews that if it must.
async fn from_cache(settings: &Kerberos, config: &Config, held: Option<&Ticket>) -> Result<Ticket> {
    let path = config.cache_file(settings.cache.as_deref())?;
    let refuse = |problem: String| {
        failure(format!(
            "the ticket cache `{}` {problem}; run `kinit` again, or give a keytab",
            path.display()
        ))
    };
    let bytes = read_file(path.clone()).await;
    let bytes = bytes.map_err(|cause| refuse(format!("could not be read: {cause}")))?;
    let cached =
        files::cache(&bytes).ok_or_else(|| refuse("has no ticket-granting ticket".into()))?;
    let client = cached.client.clone();
    // The client must not become someone else because a person ran `kinit`.
    let is_other = held.is_some_and(|held| held.client != client)
        || (settings.principal.as_ref())
            .is_some_and(|name| !client.is(name, config.default_realm()));
    if is_other {
        return Err(refuse(format!("belongs to another principal, {client}")));
    }
    let is_new = held.is_none_or(|held| cached.expires > held.expires);
    let ticket = held.filter(|_| !is_new).cloned().unwrap_or(cached);
    if ticket.expires <= SystemTime::now() {
        return Err(refuse(format!("has an expired ticket for {client}")));
    }
    if !ticket.key.is_usable() {
        return Err(refuse(format!(
            "has a session key of type {}; in `default_tkt_enctypes` of krb5.conf, {}",
            ticket.key.kind,
            ticket::KINDS_ADVICE
        )));
    }
    match !is_new && ticket.renewable_until > ticket.expires {
        true => kdc::renew(config, &ticket).await,
        false => Ok(ticket),
    }
}

/// Gives the bytes to each parser of files and of a peer's messages.
#[cfg(feature = "unstable")]
pub(crate) fn parse_kerberos(data: &[u8]) {
    drop(files::keytab(data));
    let mut config = Config::default();
    config.add(&String::from_utf8_lossy(data));
    drop((
        config.kdcs("A"),
        config.realm_of("b.c"),
        config.cache_file(None),
    ));
    drop(messages::reply(data));
    if let Some(Ok((mut session, _))) = files::cache(data).as_ref().map(Session::open) {
        use crate::config::SaslExchange;
        assert!(session.answer(data).is_err(), "a reply was forged");
    }
}
