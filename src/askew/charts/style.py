"""The colours and words that both formats share."""

INK, MUTED, GRID = "#1f2937", "#6b7280", "#e9ebef"
VALUE, EXPECTED, BAND, ANOMALY = "#273244", "#3b82d6", "#d3e4f8", "#d92d20"
# The statuses that are shaded, with their names and colours.
STRETCHES = {
    "warming_up": ("Warming up", "#fcf0cf"),
    "no_data": ("No data", "#dfe1e6"),
    "driver_missing": ("Driver missing", "#ece2f8"),
    "too_few_samples": ("Too few samples", "#e3f1e6"),
}
# Gaps too brief to shade are ticks along the foot of a panel, this share of it high.
BRIEF_GAP, BRIEF_GAP_HEIGHT = ("Brief gap", "#8d94a1"), 0.025


def one_line(text: str) -> str:
    r"""Spell out line breaks and other characters that do not print.

    >>> print(one_line("a\nb"))
    a\nb
    """
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
