"""Runs the conformance sweep and prints the support table."""

from __future__ import annotations

import click

from oarlock.backends import missing, places
from oarlock.testing.conformance import HOST, check, first_type, operators, table_row

SLOW = ("arm", "xpu", "gpu")
"""Each graph takes these about a second to compile. They share `cpu`'s lowering, and so its types."""


@click.command(help=__doc__)
@click.option("--place", "chosen", multiple=True, help="Default: every place that works here.")
@click.option("--every-type", is_flag=True, help=f"Also on {', '.join(SLOW)}, which takes hours.")
@click.argument("names", nargs=-1)
def main(chosen: tuple[str, ...], every_type: bool, names: tuple[str, ...]) -> None:
    if reason := next(filter(None, map(missing, chosen)), None):
        raise click.ClickException(reason)
    swept = list(dict.fromkeys([*HOST, *(chosen or (place for place in places() if not missing(place)))]))
    slow = [place for place in swept if place.partition(":")[0] in SLOW and not every_type]
    swept = [place for place in swept if place not in slow]
    click.echo(f"| PIR | Legacy | {' | '.join(swept + slow)} |\n{'|---' * (2 + len(swept + slow))}|")
    for operator in operators():
        if not names or operator.name in names:
            supported = check(operator, swept)
            sampled = check(operator, slow, first_type(supported["cpu"]))
            cells = "".join(f" {'yes' if types else 'no'} |" for types in sampled.values())
            click.echo(table_row(operator, supported) + cells)


main()
