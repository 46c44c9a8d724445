"""scikit-learn runs its own pools, and copies its settings and the warning filters into them."""

import pandas as pd

import unskew

ENGINE_WORKERS = 1


def test_a_forest_for_each_group_predicts_what_it_does_here(engine):
    from sklearn.ensemble import RandomForestRegressor

    def fit(group):
        forest = RandomForestRegressor(3, random_state=0, n_jobs=2)
        return {"model": forest.fit(group[["x"]], group["y"])}

    frame = pd.DataFrame({"k": [0, 1] * 10, "x": range(20), "y": [n * n % 7 for n in range(20)]})
    fitted = unskew.from_arrow(frame).map_groups(
        "k", fit, format="pandas", schema={"model": object}
    )
    models = {row["k"]: row["model"] for row in fitted.collect()}
    for key, group in frame.groupby("k"):
        expected = fit(group)["model"].predict(frame[["x"]])
        assert abs(models[key].predict(frame[["x"]]) - expected).max() < 1e-9
