"""Remedies for the exceptions that a function raises when it is called otherwise than it expects.

Each goes by the exception's text and by the arguments of the function's frame.
"""

import re
from types import FrameType

_ARROW_MISUSE = re.compile(
    r"pyarrow\.lib\.(Table|RecordBatch|ChunkedArray|\w+Array)\b|Index must either be string"
)
_PICKLE_START = b"\x80"


def remedy_for(error: BaseException, call: FrameType) -> str | None:
    """`call` is the frame of the function that the job called."""
    if isinstance(error, NameError) and error.name == "display":
        return "A worker has no notebook. Use `print`, or run the job with `Engine(workers=0)`."
    if not isinstance(error, AttributeError | TypeError):
        return None
    names = call.f_code.co_varnames[: call.f_code.co_argcount]
    arguments = [call.f_locals.get(name) for name in names if name != "self"]
    kinds = [type(argument).__name__ for argument in arguments]
    if kinds[:2] in (["tuple", "DataFrame"], ["tuple", "Table"]) and "tuple" in str(error):
        return (
            "A function with two required parameters is called as fn(key, group). To give it an "
            "argument of your own, use functools.partial(fn, name=value)."
        )
    if "Table" in kinds and _ARROW_MISUSE.search(str(error)):
        return 'The function got an Arrow table. For a DataFrame, give its step format="pandas".'
    owner = error.obj if isinstance(error, AttributeError) else None
    if isinstance(owner, bytes) and owner.startswith(_PICKLE_START):
        return "Those bytes look like a pickle. To load them, name their column in `objects`."
    return None
