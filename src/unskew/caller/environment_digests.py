"""Compares the environment variables and the arguments that functions read with an earlier run's.

A value may be a short secret, so a journal holds only its slow, salted hash.
"""

import json
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from unskew.caller.environment import JobEnvironment
from unskew.caller.process_reads import ALL_VARIABLES, ARGUMENTS, describes_session
from unskew.lazy import LazyModule

if TYPE_CHECKING:
    import hashlib
else:
    # It loads OpenSSL, which only a job with `resume` needs.
    hashlib = LazyModule("hashlib")

_ITERATIONS = 20_000
# Local times follow it, and the C library reads it unseen.
_ALWAYS_READ = ("$TZ",)


class CallerDigests:
    def __init__(self, environment: JobEnvironment) -> None:
        self._variables, self._arguments = environment.variables, environment.arguments[1:]

    def of(self, reads: Iterable[str], salt: str) -> dict[str, str]:
        return {read: self._digest(read, salt) for read in sorted(reads)}

    def implied(self, reads: Iterable[str]) -> set[str]:
        """These, and the variables that count as read with them."""
        implied = {*reads, *_ALWAYS_READ}
        if ALL_VARIABLES in implied:
            implied.update(f"${name}" for name in self._variables if not describes_session(name))
        return implied

    def first_change(self, before: Mapping[str, str], salt: str) -> str | None:
        for read in sorted(self.implied(before)) if before else ():
            if self._digest(read, salt) != before.get(read):
                name = (
                    "`sys.argv`" if read == ARGUMENTS else f"the environment variable {read[1:]!r}"
                )
                return f"{name} changed, which its functions read"
        return None

    def _digest(self, read: str, salt: str) -> str:
        value = self._arguments if read == ARGUMENTS else self._variables.get(read[1:])
        if value is None or read == ALL_VARIABLES:
            return ""
        text = json.dumps([read, value]).encode()
        return hashlib.pbkdf2_hmac("sha256", text, bytes.fromhex(salt), _ITERATIONS).hex()
