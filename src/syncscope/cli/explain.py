import difflib

import click

from syncscope.cli.output import emit, terminal_style
from syncscope.errors import SyncscopeError

_TOPICS = {"cuda-graph": "tiny-kernels"}


@click.command("explain")
@click.argument("name", required=False, metavar="[RULE]")
def command(name: str | None) -> None:
    """Say why a finding happens, with code before and after. With no RULE, list them."""
    from syncscope.render.explain import explain_text, rule_list
    from syncscope.rules import RULES

    if name is None:
        emit(rule_list(RULES.values(), *terminal_style()), None)
    elif rule := RULES.get(_TOPICS.get(name, name)):
        emit(explain_text(rule, *terminal_style()), None)
    else:
        hint = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(name, RULES, n=1))
        raise SyncscopeError(f"there is no rule '{name}'.{hint} `syncscope explain` lists them.")
