//! Commands that alice runs, or root where marked. Each starts probes and must succeed.

pub const SRUN: &[&str] = &[
    "srun /probe/task",
    "srun -N3 /probe/task",
    "srun -N2 -n5 /probe/task",
    "srun -N3 -n7 -m cyclic /probe/task",
    "srun -N2 -n6 -m plane=2 /probe/task",
    "srun -N2 -n4 -m block:cyclic:fcyclic,Pack -l -u /probe/task",
    "printf 'n3\\nn1\\nn3\\n' >hosts; SLURM_HOSTFILE=hosts srun -n3 -m arbitrary /probe/task",
    "srun -N2 --ntasks-per-node=2 -c2 /probe/task",
    "srun -w n2 -O -n6 /probe/task",
    "srun --exclusive --mem=300 -t 5 /probe/task",
    "srun -n2 --mem-per-cpu=64 -p other -A physics /probe/task",
    "A=1 B=2 srun --export=NONE /probe/task",
    "A=1 B=2 srun --export=A,C=3 /probe/task",
    "A=$'x\\ny=\\xff' EMPTY= HOSTNAME=login PWD=/stale SLURMD_NODENAME=stale srun /probe/task",
    "srun -J $'a b\\xff%j\"' --comment=$'it\\'s\\n$(odd)\\xfe' --wckey=key /probe/task",
    "umask 077; ulimit -S -n 200 -s 4000 -c 0 -v 8000000; nice srun -D /var/tmp /probe/task",
    "ulimit -S -n 200 -s 4000; TMPDIR=/tmp/own srun --propagate=STACK /probe/task",
    "srun -N2 -i none -o out%t -e err%n --open-mode=append /probe/task",
    "srun --task-prolog=/probe/user-prolog --task-epilog=/probe/user-epilog /probe/task",
    "TERM=xterm srun -n2 --pty /probe/task",
    "root: USER=alice setpriv --reuid alice --regid project --init-groups srun /probe/task",
    "root: srun /probe/task",
];

pub const SBATCH: &[&str] = &[
    "sbatch /probe/batch",
    "sbatch -N3 -n7 /probe/batch srun /probe/task",
    "sbatch -N2 --ntasks-per-node=2 -c2 -m cyclic /probe/batch srun /probe/task",
    "sbatch -n6 -m plane=2 --mem=1G /probe/batch srun -N1 -n1 -r1 /probe/task",
    "sbatch -O -N1 -n9 --mem-per-cpu=50 /probe/batch",
    "sbatch --exclusive --mem=0 -p other -A physics -t 7 /probe/batch srun -n2 /probe/task",
    "sbatch --array=3-7:4%1 -w n2 /probe/batch srun /probe/task",
    "A=1 B=2 sbatch --export=NONE /probe/batch srun /probe/task",
    "A=1 B=2 sbatch --export=A,C=3 /probe/batch",
    "A=1 sbatch --export=NIL /probe/batch",
    "A=$'x\\ny=\\xff' sbatch --get-user-env /probe/batch",
    "sbatch -J $'a b\\xff%j\"' --comment=$'it\\'s\\n$(odd)\\xfe' -i /etc/hosts -o %x.out -e ~/%j.err /probe/batch",
    "umask 027; ulimit -S -n 200 -s 4000 -t 900; nice sbatch -D /tmp --nice=5 --no-requeue /probe/batch srun /probe/task",
    "root: scontrol create reservation=held start=now duration=60 users=alice nodes=n3 flags=ignore_jobs",
    "sbatch --reservation=held /probe/batch srun /probe/task",
];

pub const SALLOC: &[&str] = &[
    "salloc srun /probe/task",
    "salloc -N3 -n7 srun /probe/task",
    "salloc -N3 -n7 srun -N2 -n3 -w 'n[2-3]' /probe/task",
    "salloc -N2 -n2 -c3 --mem=200 sh -c 'srun /probe/task; srun -c1 -n4 --mem=50 -J second /probe/task'",
    "salloc -N2 --exclusive srun --exact -N1 -n1 -c2 --mem-per-cpu=10 /probe/task",
    "salloc -N2 -p other -A physics -J $'a b\\xff' srun --preserve-env -N1 -n1 /probe/task",
    "salloc -N2 srun -N1 -n1 srun --overlap -N1 -n1 -w n2 /probe/task",
    "srun -n1 -c2 srun --overlap -n1 -c1 /probe/task",
    "salloc -N3 --no-shell 2>granted; job=$(squeue -ho %i); srun --jobid=$job -N2 -r1 /probe/task; scancel $job",
    "TERM=xterm salloc -N2 srun --pty /probe/task",
];

pub const WITH_SITE_SETTINGS: &[&str] = &[
    "srun -N2 -n3 /probe/task",
    "srun -n2 -c3 --mem=500 -C fast -L solver:2 /probe/task",
    "srun -N2 --gres=seat:2 --threads-per-core=1 --ntasks-per-core=1 /probe/task",
    "ulimit -S -n 200 -s 4000; nice -n 3 srun --comment=note -t 5 /probe/task",
    "sbatch -N2 -n3 --gres=seat:1 -L solver /probe/batch srun --gres=none /probe/task",
    "nice -n 3 sbatch -n2 --ntasks-per-socket=1 --mem-per-cpu=300 -C fast /probe/batch srun /probe/task",
    "sbatch --array=1 --exclusive --mem=0 --comment=note /probe/batch",
    "salloc -N3 --mem=100 srun -N1 -n1 -w n2 /probe/task",
];

pub const SPECIAL_STEPS: &[&str] = &[
    "sbatch -N1 -n2 -w n1 : -N2 -n3 --mem=100 /probe/batch srun -o out%t-%n-%j /probe/task : /probe/task",
    "srun -N3 --cpu-freq=high /probe/task",
    "umask 027; salloc -N2 -n3",
];
