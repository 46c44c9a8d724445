"""Keeps users' text from acting on a terminal."""


def printable(text: str, keep: str = "") -> str:
    return "".join(
        letter if letter.isprintable() or letter in keep else ascii(letter)[1:-1] for letter in text
    )
