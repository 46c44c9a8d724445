"""Ray Data on a private cluster of one node, kept off the network."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

CORES = int(os.environ["BENCHMARK_CORES"])


@contextmanager
def data(cores: int = CORES) -> Iterator[ModuleType]:
    # In /tmp, since the paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        # Without this file, Ray probes the clouds' metadata addresses.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(
            HOME=home,
            RAY_TMPDIR=home,
            RAY_USAGE_STATS_ENABLED="0",
            RAY_USAGE_STATS_REPORT_URL="disabled",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # which on Linux too means loopback only
            RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
        )
        import ray
        import ray.data

        with ray.init(address="local", num_cpus=cores, include_dashboard=False):
            ray.data.DataContext.get_current().enable_progress_bars = False
            yield ray.data
