//! Generic resources: what a node registers, and what jobs, tasks and scripts are told of them.

use slurmd_tests::machine::Pair;
use slurmd_tests::*;

pub const TESTS: &[Test] = &[
    test!(resources_are_registered_and_printed).on(Debian::ALL),
    test!(jobs_steps_and_scripts_are_told_their_gpus).on(Debian::ALL),
    test!(a_node_has_its_own_part_of_a_job),
    test!(flags_choose_the_variables),
    test!(tasks_are_bound_to_gpus).on(Debian::ALL),
    test!(verbose_and_failed_bindings_are_told),
    test!(closest_follows_the_tasks_cpus),
    test!(shards_name_their_gpu).on(Debian::ALL),
    test!(mps_gets_a_percentage).on(Debian::ALL),
    test!(adapters_and_plain_counts_are_given_out).on(Debian::ALL),
    test!(the_nvidia_driver_tells_what_there_is).on(Debian::ALL),
    test!(exactly_the_granted_gpus_open).on(Debian::ALL),
];

const FOUR_GPUS: &str = "Name=gpu File=/dev/nvidia[0-3]";

/// Makes four harmless devices, and `show`, which prints the variables that it is given the names of.
fn with_gres(cluster: Cluster, types: &str, node_keys: &str, gres_conf: &str) -> Cluster {
    root("n=0; for minor in 5 7 8 9; do mknod -m 666 /dev/nvidia$((n++)) c 1 $minor; done");
    script("/usr/bin/show", "echo $(for name; do echo \"${!name--}\"; done)");
    write("/etc/slurm/gres.conf", &format!("{gres_conf}\n"));
    cluster.set("GresTypes", types).node_keys(node_keys)
}

/// Prologs and epilogs write these variables to `/tmp/<context>.<job>.<node>`.
fn with_scripts(cluster: Cluster, names: &str) -> Cluster {
    let file = "/tmp/$SLURM_SCRIPT_CONTEXT.$SLURM_JOB_ID.$SLURMD_NODENAME";
    let hook = script("/etc/slurm/hook", &format!("/usr/bin/show {names} >{file}"));
    cluster.set("Prolog", hook).set("Epilog", hook)
}

#[track_caller]
fn assert_scripts_saw(job: Job, node: &str, values: &str) {
    for context in ["prolog_slurmd", "epilog_slurmd"] {
        let seen = until_contains(|| read(format!("/tmp/{context}.{job}.{node}")), "\n");
        assert_eq!(seen.trim(), values, "{context}");
    }
}

/// A job that keeps the first GPU of n1.
fn hold_a_gpu() {
    Job::submit("-w n1 --gres=gpu:1", "await never").wait_state("RUNNING");
}

/// What each task of an srun prints, in the order of the tasks.
#[track_caller]
fn each_task(arguments: &str) -> String {
    out(&format!("srun -l {arguments} | sort | cut -d' ' -f2- | paste -sd/"))
}

fn printed_records() -> Vec<String> {
    let said = sh("slurmd -G -N n1").user("root").run().exits(0).stderr;
    said.lines().filter_map(|line| Some(line.split_once("Gres Name=")?.1.to_owned())).collect()
}

fn resources_are_registered_and_printed() {
    let gres_conf = "Name=gpu Type=big File=/dev/nvidia[0-1] Cores=2-3 Flags=nvidia_gpu_env\n\
        NodeName=n1 Name=gpu Type=small MultipleFiles=/dev/nvidia[2-3] Cores=0-1 Flags=nvidia_gpu_env\n\
        NodeName=n2 Name=gpu Type=other File=/dev/absent\n\
        Name=scratch Count=2G";
    let keys = "Sockets=2 CoresPerSocket=2 Gres=gpu:big:2,gpu:small:1,scratch:2G";
    let cluster = with_gres(Cluster::new(1), "gpu,scratch", keys, gres_conf).start();
    assert_eq!(cluster.field("n1", "Gres"), "gpu:big:2(S:1),gpu:small:1(S:0),scratch:2G");
    let printed = printed_records();
    assert_eq!(printed.len(), 3, "{printed:?}");
    let big =
        r"^gpu Type=big Count=2 Index=0 ID=7696487 File=/dev/nvidia\[0-1\] Cores=2-3 CoreCnt=\d+ ";
    assert_matches(&printed[0], big);
    assert_contains(
        &printed[1],
        "gpu Type=small Count=1 Index=0 ID=7696487 File=/dev/nvidia[2-3] ",
    );
    assert_contains(&printed[2], "scratch Type=(null) Count=2147483648 ID=1641727719 ");
    // 22.05 prints no flags.
    if release() >= Release(23, 2) {
        let flags = "Links=(null) Flags=HAS_FILE,HAS_TYPE,ENV_NVML";
        assert!(printed[..2].iter().all(|line| line.ends_with(flags)), "{printed:?}");
    }
}

fn jobs_steps_and_scripts_are_told_their_gpus() {
    let names = "CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES ZE_AFFINITY_MASK GPU_DEVICE_ORDINAL \
        SLURM_JOB_GPUS SLURM_STEP_GPUS SLURM_GPUS_ON_NODE";
    let cluster = with_gres(Cluster::new(1), "gpu", "Gres=gpu:4", FOUR_GPUS);
    let cluster = cluster.set("LaunchParameters", "use_interactive_step");
    let _cluster = with_scripts(cluster, names)
        .set("InteractiveStepOptions", &format!("\"--interactive show {names}\""))
        .start();
    hold_a_gpu();
    let body =
        format!("show {names}; for gres in gpu:1 none; do srun --gres=$gres show {names}; done");
    let job = Job::submit("--gres=gpu:2", &body).wait_state("COMPLETED");
    assert_eq!(job.output(), "1,2 1,2 1,2 1,2 1,2 - 2\n1 1 1 1 1,2 1 1\n- - - - 1,2 - -\n");
    assert_scripts_saw(job, "n1", "1,2 1,2 1,2 1,2 1,2 - -");
    assert_eq!(out("salloc -Q --gres=gpu:3"), "1,2,3 1,2,3 1,2,3 1,2,3 1,2,3 - 3");
    let inherited = "CUDA_VISIBLE_DEVICES=0 SLURM_STEP_GPUS=0";
    assert_eq!(out(&format!("{inherited} srun show {names}")), "- - - - - - -");
}

fn a_node_has_its_own_part_of_a_job() {
    let cluster = with_gres(Cluster::new(2), "gpu", "Gres=gpu:4", FOUR_GPUS);
    let _cluster = with_scripts(cluster, "SLURM_JOB_GPUS").start();
    hold_a_gpu();
    let body = "srun -l show SLURM_STEP_GPUS | sort; srun -N1 -n1 -w n2 show SLURM_STEP_GPUS";
    let job = Job::submit("-N2 --gres=gpu:2", body).wait_state("COMPLETED");
    assert_eq!(job.output(), "0: 1,2\n1: 0,1\n0,1\n");
    assert_scripts_saw(job, "n1", "1,2");
    assert_scripts_saw(job, "n2", "0,1");
}

fn flags_choose_the_variables() {
    let gres_conf = format!(
        "NodeName=n1 {FOUR_GPUS} Flags=amd_gpu_env,opencl_env\nNodeName=n2 {FOUR_GPUS} Flags=no_gpu_env"
    );
    let _cluster = with_gres(Cluster::new(2), "gpu", "Gres=gpu:4", &gres_conf).start();
    let show = "show CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES GPU_DEVICE_ORDINAL SLURM_STEP_GPUS";
    let options = "-N2 --gres=gpu:1 --export=ALL,CUDA_VISIBLE_DEVICES=mine";
    assert_eq!(each_task(&format!("{options} {show}")), "mine 0 0 0/mine - - 0");
}

fn tasks_are_bound_to_gpus() {
    let _cluster = with_gres(Cluster::new(1), "gpu", "Gres=gpu:4", FOUR_GPUS).start();
    for (options, expected) in [
        ("-n2 --gpus-per-task=2", "0,1/2,3"),
        ("-n4 --ntasks-per-gpu=2", "0/0/1/1"),
        ("-n3 --gres=gpu:4 --gpu-bind=per_task:1", "0/1/2"),
        ("-n4 --gres=gpu:4 --gpu-bind=map_gpu:3*2,1", "3/3/1/3"),
        ("-n2 --gres=gpu:4 --gpu-bind=mask_gpu:0xc,0x3", "2,3/0,1"),
        ("-n2 --gres=gpu:2 --gpu-bind=closest", "0,1/0,1"),
        (
            "-n1 --gres=gpu:2 --gpu-bind=map_gpu:1",
            if release() >= Release(25, 11) { "1" } else { "0,1" },
        ),
    ] {
        assert_eq!(
            each_task(&format!("{options} show CUDA_VISIBLE_DEVICES")),
            expected,
            "{options}"
        );
    }
}

fn verbose_and_failed_bindings_are_told() {
    let _cluster = with_gres(Cluster::new(1), "gpu", "Gres=gpu:4", FOUR_GPUS).start();
    let said = run("srun -n2 --gres=gpu:3 --gpu-bind=verbose,mask_gpu:0x6 true").exits(0).stderr;
    let line =
        "gpu-bind: usable_gres=0x6; bit_alloc=0x7; local_inx=0; global_list=1,2; local_list=1,2\n";
    assert_contains(&said, line);
    let done = run("srun -n2 --gres=gpu:2 --gpu-bind=map_gpu:3 show CUDA_VISIBLE_DEVICES").exits(0);
    assert_eq!(done.stdout, "0\n0\n");
    assert_matches(&done.stderr, "error: Bind request .* Binding to the first device");
    let said = run("srun --gres=gpu:1 --gpu-freq=high true").exits(0).stderr;
    assert_contains(&said, "GpuFreq=control_disabled\n");
}

fn closest_follows_the_tasks_cpus() {
    let gres_conf = "Name=gpu File=/dev/nvidia[0-2] Cores=1\nName=gpu File=/dev/nvidia3 Cores=0";
    let keys = format!("{} Gres=gpu:4", Pair::Sockets.keys());
    let _cluster = with_gres(Pair::Sockets.cluster(), "gpu", &keys, gres_conf).start();
    for (rule, expected) in [("closest", "3/0,1,2"), ("single:1", "3/0"), ("per_task:2", "0,3/1,2")]
    {
        let options = format!("-n2 --cpu-bind=map_cpu:0,1 --gres=gpu:4 --gpu-bind={rule}");
        assert_eq!(each_task(&format!("{options} show CUDA_VISIBLE_DEVICES")), expected, "{rule}");
    }
}

fn shards_name_their_gpu() {
    let names = "CUDA_VISIBLE_DEVICES SLURM_JOB_GPUS SLURM_GPUS_ON_NODE SLURM_SHARDS_ON_NODE";
    let gres_conf = "Name=gpu File=/dev/nvidia[0-1]";
    let cluster = with_gres(Cluster::new(1), "shard,gpu", "Gres=gpu:2,shard:8", gres_conf);
    let _cluster = with_scripts(cluster, names).start();
    hold_a_gpu();
    let body = format!("show {names}; srun --gres=shard:1 show {names}");
    let job = Job::submit("--gres=shard:3", &body).wait_state("COMPLETED");
    assert_eq!(job.output(), "1 1 1 3\n1 1 1 1\n");
    assert_scripts_saw(job, "n1", "1 1 - -");
    if release() >= Release(23, 11) {
        assert_eq!(
            each_task(&format!("-n2 --tres-per-task=gres/shard:2 show {names}")),
            "1 - 1 4/1 - 1 4"
        );
    }
}

fn mps_gets_a_percentage() {
    let names = "CUDA_VISIBLE_DEVICES CUDA_MPS_ACTIVE_THREAD_PERCENTAGE";
    let gres_conf = "Name=gpu File=/dev/nvidia[0-1]\n\
        Name=mps Count=400 File=/dev/nvidia1\nName=mps Count=200 File=/dev/nvidia0";
    let cluster = with_gres(Cluster::new(1), "gpu,mps", "Gres=gpu:2,mps:600", gres_conf);
    let _cluster = with_scripts(cluster, names).start();
    hold_a_gpu();
    let job = Job::submit("--gres=mps:100", &format!("show {names}; srun show {names}"));
    assert_eq!(job.wait_state("COMPLETED").output(), "1 25\n1 25\n");
    assert_scripts_saw(job, "n1", "1 25");
    let step = format!("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=9 srun --gres=gpu:1 show {names}");
    assert_eq!(out(&step), "1 -");
}

fn adapters_and_plain_counts_are_given_out() {
    let keys = "Gres=nic:2,seat:pro:3,seat:lite:1";
    let cluster =
        with_gres(Cluster::new(1), "nic,seat", keys, "Name=nic File=/dev/nvidia[2-3]").start();
    assert_eq!(cluster.field("n1", "Gres"), "nic:2,seat:pro:3,seat:lite:1");
    let show = "show OMPI_MCA_btl_openib_if_include SLURM_JOB_NICS SLURM_STEP_NICS";
    let job = Job::submit("--gres=nic:2,seat:pro:2", &format!("{show}; srun --gres=nic:1 {show}"));
    let expected = "mlx4_2,mlx4_3 mlx4_2,mlx4_3 -\nmlx4_2 mlx4_2,mlx4_3 mlx4_2\n";
    assert_eq!(job.wait_state("COMPLETED").output(), expected);
    assert_eq!(out(&format!("srun --gres=seat:pro:3 {show}")), "- - -");
}

fn the_nvidia_driver_tells_what_there_is() {
    needs_release(Release(24, 11)..);
    root("mount -t tmpfs driver /proc/driver && mount -t tmpfs bus /sys/bus");
    for (minor, model) in ["Tesla T4", "NVIDIA A100-PCIE-40GB"].into_iter().enumerate() {
        let address = format!("0000:3{minor}:00.0");
        let text =
            format!("Model: \t\t {model}\nGPU UUID: \t GPU-{minor}\nDevice Minor: \t {minor}\n");
        write(&format!("/proc/driver/nvidia/gpus/{address}/information"), &text);
        write(&format!("/sys/bus/pci/drivers/nvidia/{address}/local_cpulist"), "0-1\n");
    }
    let keys = format!("{} Gres=gpu:a100:1,gpu:t4:1", Pair::Cores.keys());
    let cluster = with_gres(Pair::Cores.cluster(), "gpu", &keys, "AutoDetect=nvidia").start();
    assert_contains(&cluster.field("n1", "Gres"), "gpu:a100:1(S:0)");
    let a100 = "gpu Type=a100 Count=1 Index=1 ID=7696487 File=/dev/nvidia1 Cores=0-1 CoreCnt=2 \
        Links=(null) Flags=HAS_FILE,HAS_TYPE,ENV_NVML";
    assert_eq!(printed_records()[1], a100);
    assert_eq!(out("srun --gres=gpu:a100:1 show CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES"), "1 -");
}

fn exactly_the_granted_gpus_open() {
    let cluster = confined(Cluster::new(1), "ConstrainDevices=yes");
    let cluster = with_gres(cluster, "gpu", "CPUs=4 Gres=gpu:4", FOUR_GPUS).start();
    let opens = "$(for n in 0 1 2 3; do head -c0 /dev/nvidia$n 2>&- && echo -n $n; done)";
    script(
        "/usr/bin/probe",
        &format!("echo $(show CUDA_VISIBLE_DEVICES SLURM_STEP_GPUS) [{opens}]"),
    );
    let body = "probe; srun -l probe | sort; echo held; await go";
    let first = Job::submit("-n2 --gpus-per-task=1", body);
    // Stock's SLURM_STEP_GPUS is not the task's own.
    let is_stock = Daemons::Stock.runs_as(cluster.pid("n1"));
    let listed = |own, by_stock| if is_stock { by_stock } else { own };
    let expected = format!("0,1 - [01]\n0: 0 0 [0]\n1: 0 {} [1]\nheld\n", listed(1, 0));
    assert_eq!(first.wait_output("held"), expected);
    assert_eq!(each_task("-n2 --gpus-per-task=1 probe"), format!("0 2 [2]/0 {} [3]", listed(3, 2)));
    assert_eq!(each_task("--gres=gpu:2 probe"), "0,1 2,3 [23]");
    assert_eq!(each_task("probe"), "- - []");
    if release() >= Release(24, 5) {
        let options = "-n2 --gpus-per-task=1 --gres-flags=allow-task-sharing";
        assert_eq!(
            each_task(&format!("{options} probe")),
            format!("0 {} [23]/1 {} [23]", listed(2, 0), listed(3, 1))
        );
    }
}
