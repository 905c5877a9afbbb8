//! Sorts the lines of slurm.conf into settings, nodes and what a node ignores.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use crate::config::PowerAction;
use crate::diagnostic::{Error, Location, Warning, excerpt};
use crate::keys::{self, Role};
use crate::nodes::NodeLines;
use crate::reader::Sink;
use crate::syntax::{Number, Setting, next_pair};

/// The top-level settings that a node reads, still as text.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings(BTreeMap<&'static str, Vec<Setting>>);

impl Settings {
    /// Every value of `key`. `Key=""` counts as not set.
    pub fn all(&self, key: &str) -> impl DoubleEndedIterator<Item = &Setting> + use<'_> {
        self.0.get(key).into_iter().flatten().filter(|setting| !setting.value.is_empty())
    }

    pub fn get(&self, key: &str) -> Option<&Setting> {
        self.all(key).next_back()
    }

    /// Like `get`, for the keys where Slurm tells `Key=""` from no line at all.
    pub fn written(&self, key: &str) -> Option<&Setting> {
        self.0.get(key)?.last()
    }

    pub fn cluster_name(&self) -> Option<String> {
        self.text("ClusterName").map(|name| name.to_ascii_lowercase())
    }

    pub fn has_word(&self, key: &str, flag: &str) -> bool {
        self.get(key).is_some_and(|setting| setting.has_word(flag))
    }

    pub fn has(&self, key: &str, flag: &str) -> bool {
        self.get(key).is_some_and(|setting| setting.has(flag))
    }

    pub fn text(&self, key: &str) -> Option<String> {
        self.get(key).map(|setting| setting.value.clone())
    }

    pub fn path(&self, key: &str) -> Option<PathBuf> {
        self.text(key).map(PathBuf::from)
    }

    pub fn number<T: Number>(&self, key: &str) -> Result<Option<T>, Error> {
        self.written(key).map(Setting::number).transpose()
    }

    pub fn seconds(&self, key: &str) -> Result<Option<Duration>, Error> {
        Ok(self.number::<u16>(key)?.map(|seconds| Duration::from_secs(seconds.into())))
    }
}

#[derive(Default)]
pub(crate) struct Collector {
    pub settings: Settings,
    pub nodes: NodeLines,
    pub power_actions: Vec<PowerAction>,
}

impl Sink for Collector {
    fn line(
        &mut self,
        mut rest: &str,
        at: &Location,
        warnings: &mut Vec<Warning>,
    ) -> Result<(), Error> {
        while let Some((written, value)) = next_pair(&mut rest, at)? {
            let Some((key, role)) = keys::find(written) else {
                // A warning would let a whole file go missing.
                if written.eq_ignore_ascii_case("include") {
                    return Err(at.error("write `Include FILE`, without `=`"));
                }
                // The rest may be the keys of a kind of record that is newer than we are.
                let message = format!("unknown key {}; the line is ignored", excerpt(written));
                warnings.push(at.warning(message));
                break;
            };
            match role {
                Role::Single | Role::Repeated => {
                    self.add(Setting::new(key, value, at)?, role, warnings)
                }
                Role::Node => {
                    return self.nodes.add(Setting::new(key, value, at)?, rest, warnings);
                }
                Role::PowerAction => {
                    self.power_actions
                        .push(PowerAction::read(&Setting::new(key, value, at)?, rest)?);
                    break;
                }
                Role::Foreign => {}
                Role::ForeignRecord => break,
                Role::Retired => {
                    warnings.push(at.warning(format!("{key} is retired and ignored")));
                }
            }
        }
        Ok(())
    }

    fn cluster_name(&self) -> Option<String> {
        self.settings.cluster_name()
    }
}

impl Collector {
    fn add(&mut self, setting: Setting, role: Role, warnings: &mut Vec<Warning>) {
        warnings.extend(setting.open_quote());
        let values = self.settings.0.entry(setting.key).or_default();
        if role == Role::Single
            && let Some(earlier) = values.pop()
        {
            warnings.push(setting.warning(format!("replaces the value at {}", earlier.at)));
        }
        values.push(setting);
    }
}
