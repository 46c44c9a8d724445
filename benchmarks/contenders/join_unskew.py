"""Usage: INPUT OUTPUT [MEMORY]"""

import sys
from contextlib import nullcontext

import unskew

source, output, *memory = sys.argv[1:]
clicks = unskew.read_parquet(f"{source}/clicks.parquet")
profiles = unskew.read_parquet(f"{source}/profiles.parquet")
with unskew.Engine(memory=memory[0]) if memory else nullcontext():
    run = clicks.join(profiles, on="user").write_parquet(output)
if not run.report.to_dict()["steps"]:
    sys.exit("a side was broadcast, so this is not the join that Spark is held to")
