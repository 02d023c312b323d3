"""Commands for people to paste into a shell. Whatever a name holds, it stays one argument on one line."""

import shlex


def command(words: str, *arguments: str, **options: str) -> str:
    """`runlane WORDS`, where only `words` goes unquoted."""
    given = [quote(argument) for argument in arguments]
    flags = [f"--{name.replace('_', '-')} {quote(value)}" for name, value in options.items()]
    if any(argument.startswith("-") for argument in arguments):
        return " ".join(["runlane", words, *flags, "--", *given])
    return " ".join(["runlane", words, *given, *flags])


def quote(text: str) -> str:
    """What cannot be shown is written as bytes in $'...', which bash and zsh read."""
    if text.isprintable():
        return shlex.quote(text)
    escaped = (
        letter if letter.isprintable() and letter not in "\\'!" else "".join(f"\\x{b:02x}" for b in letter.encode())
        for letter in text
    )
    return f"$'{''.join(escaped)}'"


def visible(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
