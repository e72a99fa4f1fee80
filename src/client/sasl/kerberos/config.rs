//! What a client needs of `krb5.conf`.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::{env, io};

use crate::base::error::{Error, Result};
use crate::client::services::read_file;

/// Ends a circle of includes.
const MOST_FILES: usize = 100;

/// Each value with its section, its subsections and its name. The first of a kind counts.
#[derive(Default)]
pub(super) struct Config(Vec<(Vec<String>, String)>);

pub(super) enum Include {
    File(PathBuf),
    Directory(PathBuf),
}

impl Config {
    pub async fn load(path: Option<&Path>) -> Result<Self> {
        let paths = match (path, env::var_os("KRB5_CONFIG")) {
            (Some(path), _) => vec![path.into()],
            // As for MIT's library, one of the list is enough.
            (None, Some(list)) => {
                let found = move || {
                    let (found, missing): (Vec<_>, _) =
                        env::split_paths(&list).partition(|it| it.exists());
                    if found.is_empty() { missing } else { found }
                };
                tokio::task::spawn_blocking(found)
                    .await
                    .map_err(Error::application)?
            }
            (None, None) => vec!["/etc/krb5.conf".into()],
        };
        let unreadable = |path: &Path, cause: io::Error| {
            Error::config(format!(
                "could not read the Kerberos settings in `{}`: {cause}; KRB5_CONFIG names that file",
                path.display()
            ))
        };
        let (mut config, mut paths) = (Self::default(), VecDeque::from(paths));
        for _ in 0..MOST_FILES {
            let Some(path) = paths.pop_front() else {
                return Ok(config);
            };
            let bytes = read_file(path.clone())
                .await
                .map_err(|e| unreadable(&path, e))?;
            for include in config.add(&encoding_rs::UTF_8.decode(&bytes).0) {
                match include {
                    Include::File(path) => paths.push_back(path),
                    Include::Directory(path) => {
                        paths.extend(
                            files_in(path.clone())
                                .await
                                .map_err(|e| unreadable(&path, e))?,
                        );
                    }
                }
            }
        }
        Err(Error::config(format!(
            "the Kerberos settings include more than {MOST_FILES} files; look for one that includes itself"
        )))
    }

    /// Takes one file, and gives those that it includes.
    pub fn add(&mut self, text: &str) -> Vec<Include> {
        /// Nothing that is read here lies deeper, and each value has a copy of its place.
        const DEEPEST: usize = 2;
        let (mut place, mut includes) = (Vec::<&str>::new(), Vec::new());
        for line in text.lines().map(str::trim) {
            let section = line.strip_prefix('[').and_then(|rest| rest.split_once(']'));
            match (
                section,
                line.split_once(char::is_whitespace),
                line.split_once('='),
            ) {
                _ if line.starts_with(['#', ';']) => {}
                (Some((section, _)), ..) => place = vec![section.trim()],
                (_, Some(("include", path)), _) => includes.push(Include::File(path.trim().into())),
                (_, Some(("includedir", path)), _) => {
                    includes.push(Include::Directory(path.trim().into()))
                }
                _ if line.starts_with('}') => drop(place.pop()),
                (_, _, Some((name, value))) => match (name.trim(), value.trim()) {
                    // The brace may be on the next line.
                    (name, "{") => place.push(name),
                    (name, "") if place == ["realms"] => place.push(name),
                    (name, value) if place.len() <= DEEPEST => {
                        let path = place
                            .iter()
                            .chain([&name])
                            .map(|it| it.chars().take(255).collect());
                        self.0
                            .push((path.collect(), value.trim_matches('"').into()));
                    }
                    _ => {}
                },
                _ => {}
            }
        }
        includes
    }

    fn values<'a>(&'a self, path: &[&str]) -> Vec<&'a str> {
        let found = self.0.iter().filter(|(place, _)| place == path);
        found.map(|(_, value)| &**value).collect()
    }

    fn first(&self, path: &[&str]) -> Option<&str> {
        self.values(path).first().copied()
    }

    pub fn default_realm(&self) -> Option<&str> {
        self.first(&["libdefaults", "default_realm"])
    }

    /// By the longest match under `[domain_realm]`.
    pub fn realm_of(&self, host: &str) -> Option<&str> {
        let domains = host
            .match_indices('.')
            .flat_map(|(at, _)| [&host[at..], &host[at + 1..]]);
        (std::iter::once(host).chain(domains)).find_map(|name| self.first(&["domain_realm", name]))
    }

    /// As `host:port`.
    pub fn kdcs(&self, realm: &str) -> Result<Vec<String>> {
        let values = self.values(&["realms", realm, "kdc"]).into_iter();
        let hosts = values.filter_map(|value| value.split_whitespace().next());
        let hosts = hosts.filter(|host| !host.contains("://")).map(|host| {
            let host = host.trim_start_matches("tcp/");
            match host.contains(':') && !host.ends_with(']') {
                true => host.to_owned(),
                false => format!("{host}:88"),
            }
        });
        Some(Vec::from_iter(hosts)).filter(|hosts| !hosts.is_empty()).ok_or_else(|| {
            Error::config(format!(
                "krb5.conf names no KDC of realm `{}`, and DNS is not asked for one; add `kdc = HOST` to that realm under [realms]",
                realm.escape_debug()
            ))
        })
    }

    /// Where the ticket cache is, unless `name` says so.
    pub fn cache_file(&self, name: Option<&str>) -> Result<PathBuf> {
        let given = name
            .map(String::from)
            .or_else(|| env::var("KRB5CCNAME").ok());
        let name = given.unwrap_or_else(|| {
            let usual = self.first(&["libdefaults", "default_ccache_name"]);
            let name = usual.unwrap_or("/tmp/krb5cc_%{uid}").to_owned();
            #[cfg(target_os = "linux")]
            let name = name.replace("%{uid}", &rustix::process::getuid().as_raw().to_string());
            name
        });
        match name.split_once(':') {
            Some(("FILE", path)) => Ok(path.into()),
            // One letter is a drive.
            Some((kind, _)) if kind.len() > 1 && kind.chars().all(|c| c.is_ascii_uppercase()) => {
                Err(Error::config(format!(
                    "the ticket cache is of type {kind}, and only files can be read; set KRB5CCNAME=FILE:PATH for both `kinit` and this program, or give a keytab"
                )))
            }
            _ => Ok(name.into()),
        }
    }
}

/// Editors' and packages' leftovers are passed over, as MIT's library does.
async fn files_in(directory: PathBuf) -> io::Result<Vec<PathBuf>> {
    let list = move || {
        let mut paths = Vec::new();
        for entry in directory.read_dir()? {
            let (entry, plain) = (entry?, |c: char| {
                c.is_ascii_alphanumeric() || "-_".contains(c)
            });
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.chars().all(plain) || (name.ends_with(".conf") && !name.starts_with('.')) {
                paths.push(entry.path());
            }
        }
        paths.sort();
        Ok(paths)
    };
    tokio::task::spawn_blocking(list).await?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_as_people_write_it() {
        let mut config = Config::default();
        let includes = config.add(
            "includedir /etc/krb5.conf.d/\r\n[libdefaults]\r\n# default_realm = OLD\n\tdefault_realm=A.TEST\n\
             default_ccache_name = KEYRING:persistent:%{uid}\n[realms]\nA.TEST =\n{\n kdc = one.test # first\n\
             auth_to_local_names = {\n kdc = no\n }\n kdc = [::1]\n kdc = two.test:750\n}\nB.TEST = {\n\
             kdc = https://proxy.test/\n}\n[domain_realm]\n.test = A.TEST\nb.test = B.TEST\n",
        );
        assert!(
            matches!(&includes[..], [Include::Directory(path)] if path.ends_with("krb5.conf.d"))
        );
        assert_eq!(config.default_realm(), Some("A.TEST"));
        assert_eq!(
            config.kdcs("A.TEST").unwrap(),
            ["one.test:88", "[::1]:88", "two.test:750"]
        );
        assert!(
            config
                .kdcs("B.TEST")
                .unwrap_err()
                .to_string()
                .contains("kdc = HOST")
        );
        let realms = ["x.b.test", "x.c.test", "x.other"].map(|host| config.realm_of(host));
        assert_eq!(realms, [Some("B.TEST"), Some("A.TEST"), None]);
        assert_eq!(
            config.cache_file(Some("FILE:/a:b")).unwrap(),
            Path::new("/a:b")
        );
        assert!(
            config
                .cache_file(Some("KCM:"))
                .unwrap_err()
                .to_string()
                .contains("type KCM")
        );
    }
}
