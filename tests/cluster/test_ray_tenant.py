"""What an engine takes from a Ray cluster, asks of it, and gives back."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import unskew
from tests.support.processes import printed_by, python_process, wait_until, write_script


def node_name(_=None):
    return os.environ["UNSKEW_TEST_NODE"]


def free(resource):
    import ray

    return ray.available_resources().get(resource, 0)


def requested_cores():
    """What the autoscaler would read."""
    import ray
    from ray.autoscaler.v2.sdk import get_cluster_resource_state
    from ray.autoscaler.v2.utils import is_autoscaler_v2
    from ray.experimental import internal_kv

    if is_autoscaler_v2():
        state = get_cluster_resource_state(internal_kv.internal_kv_get_gcs_client())
        constraints = state.cluster_resource_constraints
        return sum(
            each.count for constraint in constraints for each in constraint.resource_requests
        )
    channel = ray._private.ray_constants.AUTOSCALER_RESOURCE_REQUEST_CHANNEL
    return len(json.loads(internal_kv._internal_kv_get(channel) or "[]"))


def test_a_long_job_asks_for_cores_until_it_ends_and_idle_nodes_go_back(
    shared_ray, monkeypatch, tmp_path
):
    with shared_ray.engine(workers=5):
        slow = unskew.from_items(range(100_000)).map(lambda _: time.sleep(0.05))
        assert not requested_cores()
        run = slow.write_text(tmp_path / "out", wait=False)
        wait_until(lambda: requested_cores() == 5, timeout_s=60)
        run.cancel()
        with pytest.raises(unskew.Cancelled):
            run.wait()
        wait_until(lambda: not requested_cores())

        cached = unskew.from_items(range(30_000)).map(node_name).cache()
        made = cached.collect()
        monkeypatch.setattr("unskew.backends.ray.scaling.IDLE_S", 0.2)
        time.sleep(1.5)
        assert (free("CPU"), cached.collect()) == (0, made)
        cached.uncache()
        wait_until(lambda: free("CPU") == 2)
        assert len(shared_ray.cluster.scratch_files()) == 1
        monkeypatch.undo()
        assert set(cached.collect()) == shared_ray.cluster.live


def test_each_worker_sees_only_the_gpus_that_ray_has_reserved_for_it(shared_ray):
    def seen(_):
        time.sleep(0.01)
        return os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"]

    shared_ray.cluster.add_node(cores=3, gpus=5)
    wait_until(lambda: free("GPU") == 5)
    with unskew.Engine(address=shared_ray.cluster.address, gpus_per_worker=2):
        by_process = dict(set(unskew.from_items(range(200)).map(seen).collect()))
        wait_until(lambda: free("GPU") == 1)
    assert [len(gpus.split(",")) for gpus in by_process.values()] == [2, 2]
    assert len(set(",".join(by_process.values()).split(","))) == 4


@pytest.mark.stress
def test_an_engine_on_a_cluster_with_no_cores_asks_for_some_and_waits(shared_ray, monkeypatch):
    import ray

    monkeypatch.setattr("unskew.backends.ray.membership._PATIENCE_S", 3)
    shared_ray.cluster.restore(0)
    wait_until(lambda: "CPU" not in ray.cluster_resources(), timeout_s=60)
    engine = unskew.Engine(address=shared_ray.cluster.address, workers=2)
    with ThreadPoolExecutor() as thread:
        names = thread.submit(unskew.from_items([1]).map(node_name).collect, engine=engine)
        wait_until(lambda: requested_cores() == 2)
        time.sleep(5)
        name = shared_ray.cluster.add_node()
    engine.close()
    assert (names.result(), requested_cores()) == ([name], 0)


@pytest.mark.stress
def test_the_request_of_a_killed_driver_lapses(shared_ray, tmp_path):
    script = f"""
        import time, unskew
        with unskew.Engine(address={shared_ray.cluster.address!r}):
            unskew.from_items(range(100_000)).map(lambda _: time.sleep(0.05)).collect()
    """
    shared_ray.cluster.restore()
    shared_ray.cluster.wait_for_cores(3)
    with python_process(tmp_path, write_script(tmp_path, script)) as driver:
        wait_until(lambda: requested_cores() == 6, timeout_s=60)
        driver.kill()
    wait_until(lambda: not requested_cores(), timeout_s=60)


@pytest.mark.stress
def test_a_slow_runtime_environment_is_waited_for_and_its_files_are_found(shared_ray, tmp_path):
    (tmp_path / "shipped").mkdir()
    (tmp_path / "shipped/words.txt").write_text("shipped")
    script = f"""
        import os, time, ray, unskew
        hook = lambda: time.sleep(35)
        runtime_env = {{"working_dir": "shipped", "worker_process_setup_hook": hook}}
        ray.init({shared_ray.cluster.address[4:]!r}, runtime_env=runtime_env, logging_level="error")
        with unskew.Engine(address="ray", workers=1):
            os.getcwd = lambda: "/a/folder/that/no/node/has"
            print(*unskew.from_items(["words.txt"]).map(lambda name: open(name).read()).collect())
    """
    shared_ray.cluster.restore()
    assert printed_by(tmp_path, script).split() == ["shipped"]


@pytest.mark.stress
def test_a_runtime_environment_that_fails_is_named(shared_ray, tmp_path):
    script = f"""
        import ray, unskew
        runtime_env = {{"py_modules": ["file:///no/such/modules.zip"]}}
        ray.init({shared_ray.cluster.address[4:]!r}, runtime_env=runtime_env, logging_level="error")
        try:
            unskew.Engine(address="ray", workers=1).__enter__()
        except unskew.ConfigError as error:
            print(error)
    """
    shared_ray.cluster.restore()
    assert "/no/such/modules.zip" in printed_by(tmp_path, script)


@pytest.mark.stress
def test_requests_add_up_and_shrink_if_the_cluster_cannot_grow_so_far(shared_ray):
    import ray
    from ray.core.generated.autoscaler_pb2 import AutoscalingState
    from ray.experimental.internal_kv import internal_kv_get_gcs_client

    from unskew.backends.ray.autoscaler import Autoscaler

    first, second, head = Autoscaler(0), Autoscaler(0), internal_kv_get_gcs_client()
    with shared_ray.engine():
        wait_until(lambda: not free("CPU"))
        # Each has one of the three cores that are in use.
        first.ask(9, held=1)
        second.ask(2, held=1)
        wait_until(lambda: requested_cores() == 3 + 8 + 1)
        refused = [{"resource_requests": [{"count": 12}]}]
        verdict = AutoscalingState(
            autoscaler_state_version=1 << 40, infeasible_cluster_resource_constraints=refused
        )
        head.report_autoscaling_state(verdict.SerializeToString())
        wait_until(lambda: requested_cores() == 3 + 4 + 1)
        first.withdraw()
        second.withdraw()
        assert not requested_cores()
    ray.kill(ray.get_actor("unskew autoscaling", "unskew autoscaling"))


def test_a_request_may_be_for_shares_of_a_gpu(shared_ray):
    """Ray 2.49 checks that a request has only whole numbers."""
    from unskew.backends.ray.autoscaler import _request

    try:
        _request([{"CPU": 1, "GPU": 0.5}] * 2)
        assert requested_cores() == 2
    finally:
        _request([])
