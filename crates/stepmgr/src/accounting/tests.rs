use slurmd_wire::{NO_CONSUME, Tres, gres_id};

use super::*;

#[test]
fn only_tracked_resources_are_counted() {
    let tracked =
        [(1001, "gpu"), (1002, "gpu:A"), (1003, "gpu:c"), (1004, "flag")].map(|(id, name)| Tres {
            id,
            kind: Some("gres".into()),
            name: Some(name.into()),
            ..Tres::default()
        });
    let gres = vec![
        (gres_id("gpu"), Some("a".into()), 2),
        (gres_id("gpu"), Some("b".into()), 1),
        (gres_id("widget"), None, 5),
        (gres_id("flag"), None, NO_CONSUME),
    ];
    let text = Allocated { cpus: 4, memory: 1536, nodes: 2, gres }.text(&tracked);
    assert_eq!(text.by_id, "1=4,2=1536,4=2,1001=3,1002=2,1004=0");
    assert_eq!(text.by_name, "cpu=4,gres/flag=0,gres/gpu:A=2,gres/gpu=3,mem=1.50G,node=2");
}

#[test]
fn memory_is_never_rounded() {
    for (memory, size) in [(0, "0"), (512, "512M"), (1025, "1025M"), (2048, "2G"), (1 << 20, "1T")]
    {
        let text = Allocated { memory, ..Allocated::default() }.text(&[]);
        assert_eq!(text.by_name, format!("cpu=0,mem={size},node=0").as_str());
    }
}
