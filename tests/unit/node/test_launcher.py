from collections import UserDict

from unskew.node.launcher import worker_variables


class Changing(UserDict):
    """As `os.environ` is when another thread removes a variable just after it was listed."""

    def __iter__(self):
        return iter(["REMOVED", *self.data])


def test_a_variable_that_another_thread_removes_meanwhile_is_left_out():
    variables = worker_variables(Changing(KEPT="1"), workers=1)
    assert variables["KEPT"] == "1" and "REMOVED" not in variables
