"""Everyday pandas functions, seeded frames for them, and what plain pandas makes of the two."""

import math
from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd

LEVELS = pd.CategoricalDtype(["low", "medium", "high", "unused"], ordered=True)


def random_frame(seed, has_nulls, rows=90):
    """`k` is the key. Its groups are lopsided, and only some of them have nulls."""
    random = np.random.default_rng(seed)

    def pick(*values):
        return [values[place] for place in random.integers(len(values), size=rows)]

    seconds = random.permutation(rows) * 40_000 + random.integers(0, 999, rows)
    at = pd.Timestamp("2024-02-20") + pd.to_timedelta(seconds, "s").as_unit("us")
    frame = pd.DataFrame(
        {
            "k": random.zipf(1.5, rows) % 7,
            "id": np.arange(rows),
            "ts": seconds,
            "state": random.integers(0, 3, rows).astype("int8"),
            "n": random.integers(-50, 50, rows).astype("int32"),
            "x": random.normal(size=rows).round(3),
            "small": random.random(rows).astype("float32"),
            "flag": random.random(rows) < 0.5,
            "word": pick("apple pie", "Banana", "cherry", "é"),
            "loose": pd.Series(pick("a", "bb"), dtype=object),
            "at": at,
            "zoned": at.tz_localize("UTC").tz_convert("America/Los_Angeles"),
            "day": at.date,
            "wait": pd.to_timedelta(random.integers(0, 9000, rows), "s").as_unit("us"),
            "price": pick(Decimal("1.50"), Decimal("20.25"), Decimal("-3.00")),
            "level": pd.Categorical(pick("low", "medium", "high"), dtype=LEVELS),
            "colour": pd.Categorical(pick("red", "green"), ["red", "blue", "green"]),
            "month": at.to_period("M"),
            "count": pd.array(random.integers(0, 4, rows), "Int16"),
            "maybe": pd.array(random.random(rows) < 0.5, "boolean"),
            "name": pd.array(pick("x", "y"), "string"),
            "tags": pick(["a"], ["b", "c"], []),
        }
    )
    for name in frame.columns.drop(["id", "ts", "state", "tags"]) if has_nulls else ():
        is_null = random.random(rows) < 0.06
        if frame[name].dtype in (bool, object):
            frame[name] = pd.Series(np.where(is_null, None, frame[name]), dtype=object)
        else:
            frame[name] = frame[name].mask(is_null)
    return frame


def sessions(g):
    g = g.sort_values("ts")
    g["session"] = (g.ts.diff() > 90_000).cumsum()
    return g.groupby("session").agg(start=("at", "min"), clicks=("id", "size"))


def fitted(g):
    rows = g[["state", "ts", "x"]].dropna()
    slopes = np.linalg.lstsq(rows[["state", "ts"]].to_numpy(), rows.x.to_numpy(), rcond=None)[0]
    return pd.Series(slopes, ["by_state", "by_ts"])


def changed_in_place(g):
    g.loc[g.x < 0, "x"] = 0
    g["n"] += 1
    g.drop(columns="word", inplace=True)
    return g[["id", "x", "n"]]


def by_rows(g):
    return [{"id": row.id, "twice": row.n * 2, "word": row.word} for row in g.itertuples()]


def keyed(key, g):
    return pd.DataFrame({"seen": [key[0]], "size": len(key), "rows": len(g)})


def timed(g):
    return g.dropna(subset="at").set_index("at").sort_index()


# These need only the types that Spark has.
PLAIN_IDIOMS = {
    "changes": lambda g: g.loc[g.state != g.state.shift(), ["id", "state"]],
    "changes with nulls": lambda g: g.loc[g.n != g.n.shift(), ["id", "n"]],
    "gaps": lambda g: (g.ts.diff() > 1800).cumsum(),
    "sessions": sessions,
    "least squares": fitted,
    "lined up": lambda g: {"id": g.id, "sum": g.sort_values("ts").n.cumsum()},
    "lined up with gaps": lambda g: {"id": g.id, "big": g.x[g.x > 0], "rows": len(g)},
    "agg list": lambda g: g[["n", "x"]].agg(["min", "max"]),
    "describe": lambda g: g[["x", "n"]].describe(),
    "describe one": lambda g: g.x.describe(),
    "summary": lambda g: pd.Series({"low": g.n.min(), "high": g.n.max()}),
    "mixed summary": lambda g: pd.Series({"word": g.word.iloc[0], "rows": len(g), "x": g.x.sum()}),
    "length": len,
    "mean": lambda g: g.x.mean(),
    "weighted mean": lambda g: np.average(g.x.fillna(0), weights=g.ts + 1),
    "joined text": lambda g: ",".join(g.word.dropna()),
    "any": lambda g: (g.n > 40).any(),
    "unique": lambda g: g.state.unique(),
    "to list": lambda g: g.word.tolist(),
    "sum of columns": lambda g: g[["k", "n", "x"]].sum(),
    "row of the largest": lambda g: g.loc[g.ts.idxmax(), ["k", "id", "word", "at"]],
    "quantiles": lambda g: g.x.quantile([0.25, 0.75]),
    "value counts": lambda g: g.word.value_counts(),
    "shares": lambda g: g.state.value_counts(normalize=True).to_dict(),
    "top": lambda g: g.nlargest(2, "x")[["id", "x"]],
    "latest": lambda g: g.sort_values("ts").tail(1)[["id", "at", "day", "flag", "price"]],
    "standardise": lambda g: (g.x - g.x.mean()) / g.x.std(),
    "rank": lambda g: g[["id"]].assign(rank=g.n.rank(), dense=g.word.rank(method="dense")),
    "rolling": lambda g: g[["id"]].assign(mean=g.n.rolling(3, min_periods=1).mean()),
    "rolling in time": lambda g: timed(g).x.rolling("3D").sum(),
    "ewm": lambda g: g.small.ewm(span=3).mean(),
    "expanding": lambda g: g.n.expanding().max(),
    "shift": lambda g: g[["id"]].assign(n=g.n.shift(), was=g.flag.shift(), before=g["at"].shift()),
    "fill": lambda g: g[["id", "n", "word", "at"]].ffill(),
    "fill with the median": lambda g: g[["id"]].assign(n=g.n.fillna(g.n.median())),
    "interpolate": lambda g: g.n.interpolate(),
    "halves": lambda g: g[["id"]].assign(n=g.n / 2, state=g.state // 2, ratio=g.n / g.state),
    "where": lambda g: g[["id"]].assign(sign=np.where(g.n > 0, "up", "down"), y=g.n.where(g.x > 0)),
    "text or nothing": lambda g: g[["id"]].assign(note="many" if len(g) > 5 else np.nan),
    "clip": lambda g: g.n.clip(-5, 5),
    "in place": changed_in_place,
    "query": lambda g: g.query("n > 0 and state != 1")[["id", "n"]],
    "is in": lambda g: g.loc[~g.n.isin([1, 2, 3]), ["id"]],
    "drop duplicates": lambda g: g.drop_duplicates("word")[["id", "word"]],
    "text": lambda g: g[["id"]].assign(up=g.word.str.upper(), size=g.word.str.len()),
    "contains": lambda g: g.loc[g.word.str.contains("an", na=False), ["id"]],
    "parts of times": lambda g: g[["id"]].assign(hour=g.zoned.dt.hour, day=g["at"].dt.day_name()),
    "time between": lambda g: g.sort_values("ts").zoned.diff().dt.total_seconds(),
    "floor": lambda g: g[["id"]].assign(at=g["at"].dt.floor("D"), zoned=g.zoned.dt.normalize()),
    "through NumPy": lambda g: g[["id"]].assign(moment=g.zoned.values),
    "resample": lambda g: timed(g).n.resample("W").sum(),
    "pivot": lambda g: g.pivot_table(index="state", columns="word", values="ts", aggfunc="sum"),
    "melt": lambda g: g.melt("id", ["n", "x"]),
    "inner groups": lambda g: g.groupby(["state", "word"]).x.mean(),
    "transform": lambda g: g.groupby("state").x.transform("sum"),
    "correlation": lambda g: g[["ts", "id", "x"]].corr(),
    "by rows": by_rows,
    "apply by rows": lambda g: g[["id", "ts"]].apply(lambda row: row.id + row.ts, axis=1),
    "self join": lambda g: g[["id", "state"]].merge(g[["id", "state"]].head(2), on="state"),
    "numeric columns": lambda g: g[["n", "word", "flag"]].select_dtypes("number").count(),
    "flags": lambda g: {"true": g.flag.sum(), "none": g.flag.isna().sum()},
    "decimals": lambda g: {"total": sum(g.price.dropna(), Decimal("0.00"))},
    "none for some": lambda g: g[["id"]] if len(g) > 3 else None,
    "key and group": keyed,
}
IDIOMS = PLAIN_IDIOMS | {
    "unchanged": lambda g: g,
    "first row": lambda g: g.iloc[0],
    "name": lambda g: {"named": g.drop(columns="name").pipe(len), "column": g.name.iloc[0]},
    "highest level": lambda g: g.level.max(),
    "at least medium": lambda g: g.loc[g.level >= "medium", ["id", "level"]],
    "sorted by level": lambda g: g.sort_values(["level", "id"])[["id", "level"]].head(3),
    "codes": lambda g: g[["id"]].assign(level=g.level.cat.codes, colour=g.colour.cat.codes),
    "counts of categories": lambda g: g.colour.value_counts(),
    "dummies": lambda g: pd.get_dummies(g.colour).sum(),
    "bins": lambda g: g[["id"]].assign(bin=pd.cut(g.x, [-9, 0, 9])),
    "bins of its own": lambda g: g[["id"]].assign(bin=pd.cut(g.ts, 2)),
    "counts of bins": lambda g: pd.cut(g.n, [-50, 0, 50]).value_counts(),
    "by month": lambda g: g.groupby("month").x.sum(),
    "last month": lambda g: g.month.max(),
    "next month": lambda g: g[["id"]].assign(month=g.month + 1),
    "nullable": lambda g: g[["id"]].assign(big=g["count"] > 1, either=g.maybe | True),
    "nullable changes": lambda g: g.loc[g["count"] != g["count"].shift(), ["id"]],
    "nullable text": lambda g: g["name"].str.contains("x"),
    "objects' text": lambda g: g.loose.str.contains("a"),
    "convert dtypes": lambda g: g[["id", "n", "word"]].convert_dtypes(),
    "lists joined": lambda g: [{"all": g.tags.map(list).sum(), "kind": type(g.tags[0]).__name__}],
    "explode": lambda g: g[["id", "tags"]].explode("tags"),
    "durations": lambda g: {"longest": g.wait.max(), "usual": g.wait.mean()},
    "dtypes": lambda g: g.drop(columns=["flag", "n"]).dtypes.astype(str),
    "two levels of columns": lambda g: g.groupby("state").agg({"x": ["min", "max"]}),
    "describe everything": lambda g: g[["x", "at"]].describe(),
}


def call(idiom, key, group):
    return idiom((key,), group) if idiom is keyed else idiom(group)


def as_frame(result):
    """The rules for results in docs/reference.md, in pandas' own terms. `k` is left out."""
    if result is None:
        return pd.DataFrame()
    if isinstance(result, dict):
        has_series = any(isinstance(value, pd.Series) for value in result.values())
        result = pd.DataFrame(result if has_series else [result])
    elif isinstance(result, pd.Series):
        is_named = any(result.index.names)
        if is_named or result.index.dtype.kind in "iM":
            result = result.to_frame("value" if result.name is None else result.name)
        else:
            result = pd.DataFrame([result.to_dict()])
    elif isinstance(result, list) and isinstance(result[0], dict):
        result = pd.DataFrame(result)
    elif not isinstance(result, pd.DataFrame):
        result = pd.DataFrame({"value": result if np.ndim(result) else [result]})
    result = result.set_axis(list(map(str, result.columns)), axis=1)
    is_data = any(result.index.names) or result.index.dtype.kind != "i"
    return result.reset_index(drop=not is_data).drop(columns="k", errors="ignore")


def canonical(value):
    if isinstance(value, list | np.ndarray):
        return tuple(map(canonical, value))
    if pd.isna(value):
        return None
    if isinstance(value, bool | np.bool_):
        return f"the bool {value}"
    if isinstance(value, float | np.floating) and math.isfinite(value):
        return float(f"{value:.12g}")
    if isinstance(value, datetime):
        return pd.Timestamp(value).isoformat()
    return pd.Timedelta(value) if isinstance(value, timedelta) else value


def canonical_rows(rows):
    """Without the nulls, since a column that only other groups have is null."""
    cells = ({name: canonical(value) for name, value in row.items()} for row in rows)
    return [{name: value for name, value in row.items() if value is not None} for row in cells]


def by_key(rows):
    groups = {}
    for row in canonical_rows(rows):
        groups.setdefault(row.pop("k", None), []).append(row)
    return groups


def pandas_answer(frame, idiom):
    rows = []
    for key, group in frame.groupby("k", dropna=False):
        group = group.reset_index(drop=True)
        if group.flag.notna().all():
            group["flag"] = group.flag.astype(bool)
        result = as_frame(call(idiom, key, group))
        rows += [row | {"k": key} for row in result.astype(object).to_dict("records")]
    return by_key(rows)
