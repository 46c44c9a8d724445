"""`frequencies` is how Dask counts. It takes no pairs, so it does less than unskew's job."""

import sys

import local_dask

if __name__ == "__main__":
    source, output = sys.argv[1:]
    counts = local_dask.lines(source).map(str.split).flatten().frequencies()
    counts.map(lambda pair: f"{pair[0]}\t{pair[1]}").to_textfiles(
        f"{output}/part-*", last_endline=True
    )
