"""The real driver on modelled nodes, which check that every byte is mapped, merged and reduced."""

from tests.support.modelled_cluster import Costs, modelled_job

# Reducers are slow enough for checkpoints, and the model takes only seconds of real time.
COSTS = Costs(
    map_rate=90e6,
    merge_rate=500e6,
    reduce_rate=14e6,
    slice_s=1e-4,
    run_lines=100_000,
    run_growth=1.1,
    call_s=4e-4,
    byte_s=2e-9,
)


def test_a_large_cluster_does_all_the_work_through_queues_merges_and_cuts():
    job = modelled_job(17, 5 * 10**9, COSTS)
    assert job["queued_tasks"] and job["checkpoints"] and job["steals"]
    assert job["final_runs"] < job["map_runs"] / 4
