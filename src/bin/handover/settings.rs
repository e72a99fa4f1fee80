//! The client's properties, from a file and the command line.

use std::env;
use std::path::{Path, PathBuf};

use handover::{Dialect, Properties};

use crate::args;
use crate::console::{Exit, note};
use crate::flags::{self, Connection};

const BROKERS: &str = "bootstrap.servers";

/// The file, then `-X`, then `-b`.
pub fn properties(args: &Connection) -> Result<Properties, Exit> {
    let dialect = args.dialect.map(|dialect| match dialect {
        flags::Dialect::Java => Dialect::Java,
        flags::Dialect::Librdkafka => Dialect::Librdkafka,
    });
    let load = |file: &Path| match dialect {
        Some(dialect) => Properties::load_as(file, dialect),
        None => Properties::load(file),
    };
    let blank = || dialect.map_or_else(Properties::new, Properties::new_as);
    let typed = overridden(blank(), args)?;
    let properties = match (&args.properties, default_file()) {
        (Some(file), _) if file == Path::new("none") => typed,
        (Some(file), _) => overridden(load(file)?, args)?,
        (None, Some(file)) => match load(&file)? {
            // Its passwords are for the cluster that it names.
            saved if differ(value(&saved, BROKERS), value(&typed, BROKERS)) => {
                if !args.quiet {
                    note(format_args!(
                        "warning: `{}` is not used, since it is for other brokers; to use it, give it with -F",
                        file.display()
                    ));
                }
                typed
            }
            saved => overridden(saved, args)?,
        },
        (None, None) => typed,
    };
    if value(&properties, BROKERS).is_none() {
        let advice = "name the cluster with -b HOST:PORT, or with bootstrap.servers under -F or -X";
        return Err(Exit::Usage(advice.into()));
    }
    Ok(properties)
}

/// A blank value asks for nothing.
pub fn value<'a>(properties: &'a Properties, key: &str) -> Option<&'a str> {
    properties.get(key).filter(|value| !value.is_empty())
}

fn overridden(mut properties: Properties, args: &Connection) -> Result<Properties, Exit> {
    for setting in &args.overrides {
        // Checked here because clap would repeat the argument, which may hold a password.
        let (key, value) = args::pair(setting).map_err(|why| Exit::Usage(format!("-X: {why}")))?;
        properties.set(key, value);
    }
    if let Some(brokers) = &args.brokers {
        properties.set(BROKERS, brokers);
    }
    Ok(properties)
}

fn default_file() -> Option<PathBuf> {
    let chosen = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from);
    let folder = chosen.filter(|folder| folder.is_absolute());
    let folder = folder.or_else(|| Some(env::home_dir()?.join(".config")))?;
    Some(folder.join("handover.conf")).filter(|file| file.exists())
}

/// Whether a broker was typed that the saved list lacks.
fn differ(saved: Option<&str>, typed: Option<&str>) -> bool {
    saved.zip(typed).is_some_and(|(saved, typed)| {
        let is_saved = |broker: &str| saved.split(',').any(|it| it.trim() == broker.trim());
        !typed.split(',').all(is_saved)
    })
}
