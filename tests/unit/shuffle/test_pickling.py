import gc

import cloudpickle

from unskew.shuffle.pickling import JobClasses


def test_a_class_may_be_collected_while_a_job_s_turn_ends(monkeypatch):
    tracked = type(cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID)()
    monkeypatch.setattr("unskew.shuffle.pickling._tracked_classes", tracked)
    monkeypatch.setattr("unskew.shuffle.pickling._class_by_token", {})
    holders = [type("Dropped", (), {})]

    class Id(str):
        def __hash__(self):
            if tracked:
                holders.clear()
                gc.collect()
            return super().__hash__()

    tracked[Id("dropped")] = holders[0]
    JobClasses().leave()
    assert not holders and not tracked
