"""How the terminal, the page and the advice spell amounts and keys."""

_LONGEST_KEY = 30


def duration(seconds: float) -> str:
    if 0 < seconds < 0.01:
        return f"{seconds * 1000:.1f} ms"
    return f"{seconds:,.2f} s" if seconds < 100 else f"{seconds:,.0f} s"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def quoted(key: str) -> str:
    return repr(key[:_LONGEST_KEY]) + "..." * (len(key) > _LONGEST_KEY)
