"""Trips from GPS points: python examples/trips.py points.csv out

The file has the columns vehicle, time, lat and lon. A trip ends where a vehicle sends nothing for
ten minutes, so the workers can share a vehicle that is on the road all year.
"""

import sys

import numpy as np

import unskew

EARTH_KM = 6371


def trip(points):
    lat, lon = np.radians(points["lat"]), np.radians(points["lon"])
    haversines = np.sin(np.diff(lat) / 2) ** 2
    haversines += np.cos(lat[:-1]) * np.cos(lat[1:]) * np.sin(np.diff(lon) / 2) ** 2
    km = 2 * EARTH_KM * np.arcsin(np.sqrt(haversines)).sum()
    return {"began": points["time"][0], "ended": points["time"][-1], "km": round(km, 1)}


source, output = sys.argv[1:]
points = unskew.read_csv(source)
points.map_groups("vehicle", trip, order_by="time", gap="10m", format="numpy").write_csv(output)
