import sys

import unskew

source, output = sys.argv[1:]
clicks = unskew.read_parquet(f"{source}/clicks.parquet")
offers = unskew.read_parquet(f"{source}/offers.parquet")
clicks.join_asof(offers, "ts", by="user").write_parquet(output)
