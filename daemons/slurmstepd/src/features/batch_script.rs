//! A batch job's script on disk.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use slurmd_link::{Refusal, User};
use slurmd_wire::ReturnCode;

use super::Feature;
use crate::step::Step;

const SCRIPT: &str = "slurm_script";

#[derive(Default)]
pub struct BatchScript;

#[async_trait(?Send)]
impl Feature for BatchScript {
    fn name(&self) -> &'static str {
        "batch script"
    }

    async fn clean_up(&'static self, step: &'static Step) {
        remove(&step.stepd.spool_dir, step.id.job);
    }
}

/// Makes it the step's program. This comes before the launch is accepted, so that a full spool refuses that.
pub fn store(spool_dir: &Path, job: u32, spec: &mut slurmd_link::Step) -> Result<(), Refusal> {
    let Some(batch) = &mut spec.batch else { return Ok(()) };
    let path =
        write(spool_dir, job, &spec.user, &std::mem::take(&mut batch.script)).map_err(|error| {
            remove(spool_dir, job);
            let cause = format!("cannot store the batch script: {error}");
            crate::io_refusal(ReturnCode::CREATE_BATCH_DIR_ERROR, &error, cause)
        })?;
    spec.program.arguments.splice(..spec.program.arguments.len().min(1), [path.into()]);
    Ok(())
}

fn directory(spool_dir: &Path, job: u32) -> PathBuf {
    spool_dir.join(format!("job{job:05}"))
}

/// The directory stays root's, so the user can put nothing in it for root to trip over.
fn write(spool_dir: &Path, job: u32, user: &User, script: &[u8]) -> io::Result<PathBuf> {
    remove(spool_dir, job);
    let directory = directory(spool_dir, job);
    fs::create_dir_all(&directory)?;
    let opened = File::open(&directory)?;
    opened.set_permissions(Permissions::from_mode(0o750))?;
    fchown(&opened, None, Some(user.gid))?;
    let path = directory.join(SCRIPT);
    let mut file = File::options().write(true).create_new(true).mode(0o700).open(&path)?;
    file.write_all(script)?;
    fchown(&file, Some(user.uid), None)?;
    Ok(path)
}

fn remove(spool_dir: &Path, job: u32) {
    let directory = directory(spool_dir, job);
    let _ = fs::remove_file(directory.join(SCRIPT));
    let _ = fs::remove_dir(directory);
}
