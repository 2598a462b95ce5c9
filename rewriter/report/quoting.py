"""Cuts what a runtime said down to its cause, which stands behind paths, prefixes and a copy in its log."""

import re

_LOG = re.compile(r"\[ ?(ERROR|WARN):\d+@[\d.]+\].*|[Ss]tack backtrace:.*|Traceback \(most recent.*")
_NOISE = re.compile(
    r"OpenCV\([\d.]+\) |\S*[/\\][\w.-]+\.(?:cpp|cc|hpp|h|rs):\d+(?::\d+)?:?|error: \(-2:Unspecified error\)|"
    r"in function '\w+'|\[ONNXRuntimeError\] : \d+ : \w+ :|Exception from|Load model from \S+ failed:|"
    r"(?<= )>(?= [A-Z]| *$)"
)


def quoted(words: str, most: int = 600) -> str:
    """A cause is at the start or at the end, so a long text loses its middle."""
    text = " ".join(_NOISE.sub("", _LOG.sub("", words)).split()) or words
    if len(text) <= most:
        return text
    return f"{text[: most // 3]} ... {text[len(text) - 2 * most // 3 :]}"
