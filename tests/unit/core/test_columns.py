from kubectl_crdsafe.core.report.style import Style, aligned


def test_columns_line_up_whatever_their_colour_or_escapes():
    rows = [(("ab", "red"), "x"), ("\x1b", ("long", "dim"))]

    assert aligned(rows, Style(), titles=("N", "V")) == ["N      V", "ab     x", "\\x1b   long"]
    assert aligned(rows, Style(colour=True), gap=1) == ["\x1b[31mab\x1b[0m   x", "\\x1b \x1b[2mlong\x1b[0m"]
    assert aligned([], Style()) == []
