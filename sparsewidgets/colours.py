"""The light theme of js/shared/base.css, for figures and static pictures."""

ACCENT = "#2563eb"
NEGATIVE = "#e8710a"
PRUNED = "#cdd1d8"
EMPTY = "#f1f2f4"
TEXT = "#111827"
MUTED = "#5f6775"
TROUBLE = "#c81e1e"
# Those of js/shared/series.css.
SERIES = (ACCENT, NEGATIVE, "#009e73", "#cc79a7", "#56b4e9", "#374151", "#c9a800", "#7a4a1d")
