"""python -m tools.idioms [NAME...]. It fails if any idiom differs from PyTorch with no error."""

import sys
from collections import Counter

import click

from tools.idioms.catalogue import IDIOMS
from tools.idioms.trial import EXPORTERS, attempt


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(IDIOMS)), metavar="[NAME]...")
@click.option("--exporter", "exporters", multiple=True, type=click.Choice(EXPORTERS))
def main(names: tuple[str, ...], exporters: tuple[str, ...]) -> None:
    has_differed = False
    for exporter in exporters or EXPORTERS:
        outcomes = []
        for name in names or IDIOMS:
            outcomes.append(outcome := attempt(name, exporter))
            if outcome.verdict != "agrees" or not outcome.compared:
                click.echo(f"{exporter} {name}: {outcome.verdict} {outcome.detail}")
        tally = Counter(outcome.verdict for outcome in outcomes)
        compared, excused = (sum(getattr(x, n) for x in outcomes) for n in ("compared", "excused"))
        click.echo(f"{exporter}: {', '.join(f'{n} {verdict}' for verdict, n in tally.items())}")
        click.echo(f"  {compared:,} runs gave PyTorch's result, and in {excused:,} the file cannot")
        has_differed |= "differs" in tally
    sys.exit(has_differed)


if __name__ == "__main__":
    main()
