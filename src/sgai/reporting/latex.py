"""results.tex: the report's tables for booktabs. It compiles alone, and can be \\input as it is."""

import unicodedata
from collections.abc import Mapping

from sgai.reporting.tables import Table

# LaTeX sets \@nodocument to \relax once a document has begun.
OPENING = r"""% Compile this file alone, or \input it into a document that loads booktabs.
\expandafter\ifx\csname @nodocument\endcsname\relax
  \def\sgaiend{}
\else
  \documentclass{article}
  \usepackage{booktabs}
  \usepackage[a4paper,landscape,margin=1.5cm]{geometry}
  \def\sgaiend{\end{document}}
  \begin{document}
\fi
"""
MAX_ROWS = 32  # a tabular cannot break across pages
SYMBOLS = {
    **{c: f"\\{c}" for c in "#$%&_{}"},
    **{c: f"${c}$" for c in "<>|"},
    **{c: f"{{{c}}}" for c in "[*"},  # at the start of a row, \\ would take them
    **{
        c: f"$\\{name}$"
        for c, name in zip("τρβλ±×", ("tau", "rho", "beta", "lambda", "pm", "times"), strict=True)
    },
    **{
        c: f"\\{name}{{}}"
        for c, name in zip("ßøØæÆłŁ", ("ss", "o", "O", "ae", "AE", "l", "L"), strict=True)
    },
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    '"': "''",
    "`": r"\textasciigrave{}",
    "–": "--",
}
ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def escaped(text: str) -> str:
    """A letter that pdfLaTeX's own fonts lack is shown by its code, as in the figures."""
    return "".join(map(escaped_letter, unicodedata.normalize("NFC", " ".join(text.split()))))


def escaped_letter(letter: str) -> str:
    base, *marks = list(unicodedata.normalize("NFD", letter))
    if letter in SYMBOLS or " " <= letter <= "~":
        return SYMBOLS.get(letter, letter)
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in ACCENTS:
        return f"\\{ACCENTS[marks[0]]}{{{base}}}"
    return escaped(ascii(letter)[1:-1])


def number(cell: str) -> str:
    return "$-$" + escaped(cell[1:]) if cell.startswith("-") else escaped(cell)


def document(tables: Mapping[str, Table]) -> str:
    """`tables` are by their captions."""
    parts = [
        floating(caption + (" (Continued.)" if start else ""), table, start)
        for caption, table in tables.items()
        for start in range(0, len(table.rows), MAX_ROWS)
    ]
    return "\n".join([OPENING, *(parts or ["No job has finished.\n"]), "\\sgaiend\n"])


def floating(caption: str, table: Table, start: int) -> str:
    n_text = len(table.text_columns)
    rows = [
        [*map(escaped, row[:n_text]), *map(number, row[n_text:])]
        for row in table.rows[start : start + MAX_ROWS]
    ]
    lines = [
        r"\begin{table}[!htbp]",
        r"\centering\small",
        rf"\caption{{{escaped(caption)}}}",
        rf"\begin{{tabular}}{{{'l' * n_text}{'r' * len(table.number_columns)}}}",
        r"\toprule",
        " & ".join(map(escaped, table.text_columns + table.number_columns)) + r" \\",
        r"\midrule",
        *(" & ".join(row) + r" \\" for row in rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
        # LaTeX holds only so many floats that it has not placed.
        *([r"\clearpage"] if len(table.rows) > MAX_ROWS else []),
    ]
    return "\n".join(lines) + "\n"
