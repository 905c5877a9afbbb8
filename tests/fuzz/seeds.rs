#[test]
fn every_target_passes_its_seeds() {
    for target in slurmd_fuzz::TARGETS {
        target.assert_furnished();
        target.seeds().for_each(|seed| target.run(&seed));
    }
}
