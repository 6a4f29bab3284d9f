import argparse
import inspect

from bayesdecide.cli.reading import add_reading_options, reading_options
from bayesdecide.io.tables import read_table


def parse(*flags):
    parser = argparse.ArgumentParser()
    add_reading_options(parser)
    return parser.parse_args(flags)


def test_only_the_flags_given_become_options():
    assert reading_options(parse()) == {}
    flags = parse("--names", 'a, b,"c, d"', "--no-header", "--missing", "", "--skip", "2")
    expected = {"names": ["a", "b", "c, d"], "header": False, "missing": [], "skip": 2}
    assert reading_options(flags) == expected


def test_each_option_has_a_flag():
    set_by_commands = {"path", "columns", "chunks", "like"}
    assert set(vars(parse())) == set(inspect.signature(read_table).parameters) - set_by_commands
