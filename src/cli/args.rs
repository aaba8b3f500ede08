//! The flags that commands share, and how they join the settings file and the environment.

use std::path::{Path, PathBuf};

use clap::Args;

use crate::config::{Broker, Config, Error, Overrides, Queue};

#[derive(Args)]
pub struct FileArg {
    /// The settings file
    #[arg(long, env = "BACKSTOP_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Args)]
pub struct BrokerArg {
    /// The broker, in place of broker.url [env: BACKSTOP_BROKER_URL]
    #[arg(long, value_name = "URL")]
    pub(super) broker: Option<String>,
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    file: FileArg,
    #[command(flatten)]
    broker: BrokerArg,
    /// Only this queue, with default settings if the file has none for it; may be repeated
    #[arg(long, value_name = "NAME")]
    queue: Vec<String>,
    /// The app, in place of app.url
    #[arg(long, value_name = "URL")]
    app: Option<String>,
    /// In place of listen.metrics
    #[arg(long, value_name = "ADDRESS")]
    metrics: Option<String>,
    /// In place of listen.control
    #[arg(long, value_name = "ADDRESS")]
    control: Option<String>,
}

#[derive(Args)]
pub struct SidecarArgs {
    #[command(flatten)]
    file: FileArg,
    /// The sidecar's control port, in place of listen.control
    #[arg(long, value_name = "ADDRESS")]
    control: Option<String>,
}

#[derive(Args)]
pub struct QueueArgs {
    /// The source queue
    queue: String,
    #[command(flatten)]
    file: FileArg,
    #[command(flatten)]
    broker: BrokerArg,
}

impl FileArg {
    pub fn path(&self) -> Option<&Path> {
        self.config.as_deref()
    }

    pub fn load(&self, flags: Overrides) -> Result<Config, Error> {
        Config::load(self.path(), &with_variables(flags))
    }

    pub fn review(&self) -> Result<Config, Error> {
        Config::review(self.path(), &with_variables(Overrides::default()))
    }
}

fn with_variables(flags: Overrides) -> Overrides {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    Overrides {
        broker_url: flags.broker_url.or_else(|| variable("BACKSTOP_BROKER_URL")),
        broker_username: variable("BACKSTOP_BROKER_USERNAME"),
        broker_password: variable("BACKSTOP_BROKER_PASSWORD"),
        ..flags
    }
}

impl RunArgs {
    pub fn file(&self) -> Option<&Path> {
        self.file.path()
    }

    fn flags(&self) -> Overrides {
        Overrides {
            broker_url: self.broker.broker.clone(),
            app_url: self.app.clone(),
            metrics: self.metrics.clone(),
            control: self.control.clone(),
            queues: self.queue.clone(),
            ..Overrides::default()
        }
    }

    /// These flags over a file of settings or Helm values.
    pub fn review(&self, file: Option<&Path>) -> Result<Config, Error> {
        Config::review(file, &with_variables(self.flags()))
    }

    pub fn load(&self) -> Result<Config, Error> {
        let config = self.file.load(self.flags())?;
        config.require_work().map_err(|error| error.in_file(self.file()))?;
        Ok(config)
    }
}

impl SidecarArgs {
    pub fn load(&self) -> Result<Config, Error> {
        self.file.load(Overrides { control: self.control.clone(), ..Overrides::default() })
    }
}

impl QueueArgs {
    /// The queue as the file has it, else with the defaults, and the broker that it is on.
    pub fn load(&self) -> Result<(Broker, Queue), Error> {
        let (broker_url, queues) = (self.broker.broker.clone(), vec![self.queue.clone()]);
        let mut config = self.file.load(Overrides { broker_url, queues, ..Overrides::default() })?;
        let queue = config.queues.pop().ok_or_else(|| Error::at("", "name a source queue"))?;
        Ok((config.broker, queue))
    }

    /// For the commands that work on retries or dead letters.
    pub fn load_with_failures(&self) -> Result<(Broker, Queue), Error> {
        let (broker, queue) = self.load()?;
        queue.require_kept_failures().map_err(|error| error.in_file(self.file.path()))?;
        Ok((broker, queue))
    }
}
