//! The controllers to ask for a configuration.

use std::time::Duration;

use slurmd_rpc::ControllerAddress;

use super::server::Server;
use super::srv;
use crate::base::names::{self, Families};

/// The C library tells no time to live for an address, and a record's may be 0 or days.
const SHORTEST_LIFE: Duration = Duration::from_secs(1);
const LONGEST_LIFE: Duration = Duration::from_secs(3600);
const LOOK_UP_PATIENCE: Duration = Duration::from_secs(30);

pub enum Servers {
    /// By `--conf-server` or `SLURM_CONF_SERVER`.
    Listed(Vec<Server>),
    /// In DNS.
    Published,
}

impl Servers {
    /// In the order to try them, and how long that answer is good for. Never empty.
    pub async fn find(
        &self,
        families: Families,
    ) -> Result<(Vec<ControllerAddress>, Duration), String> {
        let (servers, life) = match self {
            Self::Listed(servers) => (servers.clone(), LONGEST_LIFE),
            Self::Published => srv::look_up()
                .await
                .map_err(|cause| format!("DNS has no {}: {cause}", srv::NAME))?,
        };
        let mut found = Vec::new();
        for Server { host, port } in &servers {
            let mut ips = names::addresses(host, families, LOOK_UP_PATIENCE).await;
            ips.sort();
            found.extend((!ips.is_empty()).then(|| ControllerAddress {
                name: host.clone(),
                ips,
                ports: *port..=*port,
            }));
        }
        if found.is_empty() {
            let names: Vec<_> = servers.iter().map(|server| server.host.as_str()).collect();
            return Err(format!("cannot resolve {}", names.join(" or ")));
        }
        Ok((found, life.clamp(SHORTEST_LIFE, LONGEST_LIFE)))
    }
}
