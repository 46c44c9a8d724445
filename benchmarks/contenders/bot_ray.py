import sys

import local_ray
import pandas_functions

source, output = sys.argv[1:]
with local_ray.data() as data:
    from ray import cloudpickle

    cloudpickle.register_pickle_by_value(pandas_functions)
    groups = data.read_parquet(source).groupby("user", num_partitions=local_ray.CORES)
    groups.map_groups(
        lambda clicks: pandas_functions.jitter(clicks.sort_values("ts")).reset_index(drop=True),
        batch_format="pandas",
    ).write_parquet(output)
